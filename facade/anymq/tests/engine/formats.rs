//! Format version 1, as the engine writes it. A change that fails here strands what users have stored.
//!
//! The names, headers and delay topology of each broker are frozen by its adapter's own tests.

use std::{sync::Arc, time::Duration};

use anymq::{
    Backend, HandlerError, MessageQueue, MessageQueueConfig, MessageQueueFactory, Mq, QueueMessage, Request,
    Server,
};
use anymq_core::{Consumer, GroupSpec, Settings, Topic, settings::Section};
use anymq_memory::MemoryBackend;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

const EVERY_PROPERTY: &str = concat!(
    r#"{"message_id":"m","payload":{"a": 1.50},"error_code":7,"error_msg":"e","key":"k","tag":"t","#,
    r#""index_keys":["i","j"],"content_type":"application/x+json","correlation_id":"c","reply_to":"r","#,
    r#""app_id":"a","producer":"p","timestamp_ms":1,"expires_at_ms":3,"deliver_at_ms":2,"delay_level":4,"#,
    r#""priority":5,"persistent":false,"flag":-6,"transaction_id":"x","origin":{"topic":"o","group":"g","#,
    r#""consumer":"n","failed_at_ms":8,"attempts":9,"expires_at_ms":11,"deliver_at_ms":10},"#,
    r#""headers":{"binary":{"base64":"/wA="},"text":"v"}}"#
);

#[test]
fn the_json_form_is_frozen() {
    let write = |message: &QueueMessage| serde_json::to_string(message).unwrap();
    let read: QueueMessage = serde_json::from_str(EVERY_PROPERTY).unwrap();
    assert_eq!((read.body(), write(&read).as_str()), (&br#"{"a": 1.50}"#[..], EVERY_PROPERTY));

    let second = Duration::from_secs(1);
    for (message, before, after) in [
        (QueueMessage::default(), "", ""),
        (QueueMessage::text(""), r#""payload_text":"","#, ""),
        (QueueMessage::new(vec![0xff]), r#""payload_base64":"/w==","#, ""),
        (QueueMessage::json(&()).unwrap(), r#""payload":null,"#, ""),
        (
            QueueMessage::default().with_ttl(2 * second).with_delay(second),
            "",
            r#","ttl_ms":2000,"delay_ms":1000"#,
        ),
    ] {
        let line = format!(r#"{{"message_id":"",{before}"error_code":0,"error_msg":""{after}}}"#);
        assert_eq!((write(&message), serde_json::from_str(&line).unwrap()), (line, message));
    }
}

/// An `Mq`, and a way to see what it gives its backend.
struct Bench {
    mq: Mq,
    backend: Arc<dyn MessageQueue>,
}

impl Bench {
    async fn new() -> Self {
        let (memory, config) = (MemoryBackend::default(), MessageQueueConfig::memory().with_app_id("app"));
        let backend = memory.connect(&Settings::new(Section::new(json!({})))).await.unwrap();
        Self { mq: MessageQueueFactory::new().register(memory).create(&config).await.unwrap(), backend }
    }

    async fn watch(&self, topic: Topic) -> Watched {
        Watched(self.backend.subscribe(&GroupSpec::broadcast(topic)).await.unwrap())
    }

    /// It streams one chunk and then, if asked to, never ends. Invoking it fails unless asked not to.
    async fn serve(&self) -> Server {
        let serve = self.mq.serve("svc").idempotent(true).on_invoke(|request: Request<bool>| async move {
            if *request.payload() { Ok("yes") } else { Err(HandlerError::new("no")) }
        });
        let serve = serve.on_stream(|request: Request<bool>| async move {
            Ok(stream::iter([Ok("chunk")]).chain(stream::pending().take(usize::from(*request.payload()))))
        });
        serve.start().await.unwrap()
    }
}

struct Watched(Box<dyn Consumer>);

impl Watched {
    async fn next(&self) -> QueueMessage {
        self.0.receive(1).await.unwrap().remove(0).into_parts().0
    }
}

/// The value, with each number that differs from run to run as `"#"`.
fn masked(mut value: Value, pointers: &[&str]) -> Value {
    for pointer in pointers {
        value
            .pointer_mut(pointer)
            .filter(|found| found.is_number())
            .into_iter()
            .for_each(|at| *at = json!("#"));
    }
    value
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_and_its_redrive_are_frozen() {
    let (bench, topic) = (Bench::new().await, Topic::new("orders").unwrap());
    let subscribing = bench.mq.subscribe("orders", "billing").limit(1);
    let failing = subscribing.start(|_| async { Err(HandlerError::new("declined")) }).await.unwrap();
    let sent = QueueMessage::text("x").with_message_id("m").with_producer("p").with_timestamp_ms(1);
    let timed =
        sent.clone().with_deliver_at_ms(2).with_expires_at_ms(9_000_000_000_000).with_persistent(false);
    bench.mq.publish("orders", timed).await.unwrap();
    failing.closed().await.unwrap();

    let letters = bench.mq.dead_letters("orders", "billing");
    let expected = json!([{
        "message_id": "m", "payload_text": "x", "error_code": 110_212, "error_msg": "declined",
        "app_id": "app", "producer": "p", "timestamp_ms": 1,
        "origin": {
            "topic": "orders", "group": "billing", "consumer": bench.mq.instance(), "failed_at_ms": "#",
            "attempts": 3, "expires_at_ms": 9_000_000_000_000_u64, "deliver_at_ms": 2,
        },
    }]);
    assert_eq!(masked(json!(letters.list().await.unwrap()), &["/0/origin/failed_at_ms"]), expected);

    let watched = bench.watch(topic).await;
    letters.redrive().await.unwrap();
    let redriven = watched.next().await;
    assert_eq!((redriven.only_group(), json!(redriven)), (Some("billing"), json!(sent.with_app_id("app"))));
}

/// The envelope in a message, with the names of its call and of the inbox masked too.
fn envelope(message: &QueueMessage, inbox: &Topic) -> Value {
    assert_eq!(message.content_type(), Some("application/json"));
    let text = message.decode_text().unwrap().replace(message.key().unwrap(), "<call>");
    let varying = ["/expire_at", "/anymq/start_by_ms", "/anymq/run", "/anymq/via/0/server"];
    masked(serde_json::from_str(&text.replace(inbox.as_str(), "<inbox>")).unwrap(), &varying)
}

fn with(mut usual: Value, differences: Value) -> Value {
    usual.as_object_mut().unwrap().extend(differences.as_object().unwrap().clone());
    usual
}

fn request(differences: Value) -> Value {
    let usual = json!({
        "__class__": "DmqRequestMessage", "message_id": "<call>", "payload": {}, "error_code": 0, "error_msg": "",
        "type": "INPUT", "reply_topic": "", "request_id": "", "sender_id": "<inbox>", "receiver_id": "svc",
        "enable_stream": false, "expire_at": null, "anymq": {},
    });
    with(usual, differences)
}

fn reply(differences: Value) -> Value {
    let usual = json!({
        "__class__": "DmqResponseMessage", "message_id": "<call>", "payload": {}, "error_code": 0, "error_msg": "",
        "type": "OUTPUT", "result_type": "MESSAGE", "request_id": "", "sender_id": "svc", "receiver_id": "<inbox>",
        "seq": 0, "last_chunk": false, "expire_at": null,
    });
    with(usual, differences)
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_envelope_is_frozen() {
    let (bench, topic) = (Bench::new().await, Topic::new("svc").unwrap());
    let (requests, control) = (bench.watch(topic.clone()).await, bench.watch(topic.control()).await);
    let (_server, remote) = (bench.serve().await, bench.mq.remote("svc"));

    remote.invoke::<String>(true).await.unwrap();
    let first = requests.next().await;
    let inbox =
        Topic::reply_to(first.decode_json::<Value>().unwrap()["reply_topic"].as_str().unwrap()).unwrap();
    let replies = bench.watch(inbox.clone()).await;
    let next = async |watched: &Watched| envelope(&watched.next().await, &inbox);
    let asked = json!({ "payload": true, "reply_topic": "<inbox>", "expire_at": "#" });
    assert_eq!(envelope(&first, &inbox), request(asked));

    remote.invoke::<String>(true).await.unwrap();
    assert_eq!(next(&replies).await, reply(json!({ "payload": "yes", "last_chunk": true })));
    remote.invoke::<String>(false).await.unwrap_err();
    let failed =
        json!({ "result_type": "ERROR", "error_code": 110_213, "error_msg": "no", "last_chunk": true });
    assert_eq!(next(&replies).await, reply(failed));

    let (chunk, run) = (json!({ "payload": "chunk", "anymq": { "run": "#" } }), json!({ "run": "#" }));
    remote.stream::<String>(false).await.unwrap().try_collect::<Vec<_>>().await.unwrap();
    assert_eq!(next(&replies).await, reply(chunk.clone()));
    assert_eq!(next(&replies).await, reply(json!({ "seq": 1, "last_chunk": true, "anymq": run })));

    let requests = bench.watch(topic).await;
    let mut endless = remote.stream::<String>(true).await.unwrap();
    endless.try_next().await.unwrap();
    let flow = json!({ "window": { "chunks": 2048, "bytes": 4_194_304 }, "start_by_ms": "#" });
    let asked = json!({ "payload": true, "reply_topic": "<inbox>", "enable_stream": true, "anymq": flow });
    assert_eq!((next(&requests).await, next(&replies).await), (request(asked), reply(chunk)));
    let accepted =
        json!({ "type": "ACCEPTED", "anymq": { "run": "#", "via": [{ "topic": "svc", "server": "#" }] } });
    assert_eq!(next(&replies).await, reply(accepted));
    assert_eq!(
        next(&control).await,
        request(json!({ "type": "CREDIT", "anymq": { "read": { "chunks": 1, "bytes": 7 } } }))
    );
    drop(endless);
    let stop = request(json!({ "type": "STOP", "expire_at": "#" }));
    assert_eq!([next(&control).await, next(&requests).await], [stop.clone(), stop]);
}

#[tokio::test(start_paused = true)]
async fn what_a_later_release_adds_to_the_envelope_is_ignored() {
    let bench = Bench::new().await;
    let replies = bench.watch(Topic::new("replies").unwrap()).await;
    let _server = bench.serve().await;
    for (id, kind) in [("later", "PING"), ("known", "INPUT")] {
        let more = json!({ "message_id": id, "type": kind, "payload": true, "reply_topic": "replies", "anymq": { "new": 1 } });
        bench.mq.publish("svc", QueueMessage::json(&request(more)).unwrap()).await.unwrap();
    }
    assert_eq!(replies.next().await.key(), Some("known"));

    let later = reply(json!({ "type": "PONG" })).to_string().into_bytes();
    let read = anymq::DmqMessage::decode(later.clone()).unwrap();
    assert_eq!((read.kind(), read.encode()), (anymq::DmqKind::Unknown, later));
}
