//! A reply that skips a backend in this process gives what a published one does.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use anymq::{Agent, ErrorKind, Mq, Request};
use anymq_core::TopicKind;
use futures::future::ok;
use serde_json::{Value, json};

use crate::scripted::Scripted;

/// A caller and a server on one broker, each of which allows direct replies or not.
struct Ends {
    calling: Mq,
    serving: Mq,
    published_replies: Arc<AtomicUsize>,
}

impl Ends {
    async fn new(caller_allows: bool, server_allows: bool, servers_limits: &str) -> Self {
        let caller = Scripted::default();
        let server = caller.another_process();
        caller.script().shows_private_inboxes = caller_allows;
        server.script().shows_private_inboxes = server_allows;
        let published_replies = Arc::<AtomicUsize>::default();
        let count = published_replies.clone();
        server.on_publish(move |batch| {
            count.fetch_add(usize::from(batch.topic().kind() == TopicKind::Inbox), Relaxed);
            None
        });
        let config = format!("backend = 'memory'\n[limits]\n{servers_limits}").parse().unwrap();
        Self {
            calling: caller.connect().await,
            serving: server.connect_with(&config).await,
            published_replies,
        }
    }
}

fn echo(request: Request<Value>) -> impl Future<Output = anymq::HandlerResult<Value>> {
    ok(request.into_payload())
}

#[tokio::test]
async fn a_reply_is_published_unless_both_ends_call_the_inbox_private() {
    let values = [json!(null), json!(0), json!("\"上\n"), json!({"payload": [1.5, null]})];
    for (caller, server) in [(true, true), (true, false), (false, true), (false, false)] {
        let ends = Ends::new(caller, server, "").await;
        let _server = ends.serving.serve("t").on_invoke(echo).start().await.unwrap();
        for value in &values {
            assert_eq!(&ends.calling.remote("t").invoke::<Value>(value).await.unwrap(), value);
        }
        let published = if caller && server { 0 } else { values.len() };
        assert_eq!(ends.published_replies.load(Relaxed), published, "{caller} {server}");
    }
}

/// How an agent's calls end, with a conversation id of so many escaped characters and a reply of so many bytes.
async fn outcomes(may_be_direct: bool, limits: &str, sizes: &[(usize, usize)]) -> Vec<Option<ErrorKind>> {
    let ends = Ends::new(may_be_direct, may_be_direct, limits).await;
    let agent = Agent::new("a");
    let fill =
        |request: Request<Value>| ok("x".repeat(request.payload()["bytes"].as_u64().unwrap() as usize));
    let _server = ends.serving.serve_agent(&agent).on_invoke(fill).start().await.unwrap();
    let mut outcomes = Vec::new();
    for &(id_length, bytes) in sizes {
        let request = json!({"conversation_id": "\u{1}".repeat(id_length), "bytes": bytes});
        let reply = ends.calling.remote_agent(&agent).invoke::<String>(request).await;
        outcomes.push(reply.err().map(|error| error.kind()));
    }
    outcomes
}

#[tokio::test(start_paused = true)]
async fn the_servers_limits_refuse_the_same_replies() {
    let growing_reply: Vec<_> = (0..4200).step_by(50).map(|bytes| (200, bytes)).collect();
    let growing_id: Vec<_> = (0..1200).step_by(20).map(|id_length| (id_length, 0)).collect();
    for (limits, sizes) in [("payload = '4KiB'", growing_reply), ("headers = '1KiB'", growing_id)] {
        let published = outcomes(false, limits, &sizes).await;
        assert!(published[0].is_none() && published.last().unwrap().is_some(), "{published:?}");
        assert_eq!(outcomes(true, limits, &sizes).await, published, "{limits}");
    }
}

#[tokio::test]
async fn an_agents_reply_that_is_too_deep_is_refused_all_the_same() {
    let ends = Ends::new(true, true, "").await;
    let agent = Agent::new("a");
    let deep = |_: Request<()>| ok((0..20).fold(json!(1), |inner, _| json!([inner])));
    let _server = ends.serving.serve_agent(&agent).on_invoke(deep).start().await.unwrap();
    let error = ends.calling.remote_agent(&agent).invoke::<Value>(()).await.unwrap_err();
    assert!(error.message().contains("the reply cannot be sent"), "{error}");
}
