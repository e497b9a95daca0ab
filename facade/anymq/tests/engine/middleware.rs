//! A program's middleware sees everything that it sends or handles, whatever the shape of the handler.

use std::time::Duration;

use anymq::{
    Delivery, ErrorKind, HandlerError, HandlerResult, MessageQueueConfig, MessageQueueFactory, Middleware,
    Mq, QueueMessage, Request, Route, async_trait,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;

/// Wraps the JSON payload in an object with one key on the way out, and demands and removes that on the way in.
struct Wrap(&'static str);

#[async_trait]
impl Middleware for Wrap {
    async fn outgoing(&self, _: Route<'_>, message: QueueMessage) -> HandlerResult<QueueMessage> {
        let wrapped = json!({ self.0: message.decode_json::<Value>()? });
        Ok(message.with_payload(wrapped.to_string()))
    }

    async fn incoming(&self, _: Route<'_>, message: QueueMessage) -> HandlerResult<QueueMessage> {
        let inner = message.decode_json::<Value>()?.get(self.0).map(Value::to_string);
        Ok(message.with_payload(inner.ok_or_else(|| HandlerError::permanent("not wrapped").with_code(401))?))
    }
}

/// Two `Mq`s on one broker: one with the middleware, and one without.
async fn with_and_without(add: impl FnOnce(MessageQueueFactory) -> MessageQueueFactory) -> (Mq, Mq) {
    let (factory, config) = (MessageQueueFactory::new(), MessageQueueConfig::memory().with_prefix("test"));
    let without = factory.create(&config).await.unwrap();
    (add(factory).create(&config).await.unwrap(), without)
}

async fn wrapping() -> (Mq, Mq) {
    with_and_without(|factory| factory.middleware(Wrap("inner")).middleware(Wrap("outer"))).await
}

fn text(delivery: &Delivery) -> String {
    delivery.message().decode_text().unwrap().into()
}

#[tokio::test(start_paused = true)]
async fn every_shape_of_handler_gets_only_what_the_middleware_lets_through() {
    let ((mq, plain), (seen, mut handled)) = (wrapping().await, mpsc::unbounded_channel());
    let (for_single, for_batch) = (seen.clone(), seen);
    let single = mq.subscribe("t", "single").ordered(true).limit(3).start(move |delivery| {
        std::future::ready(for_single.send(("single", text(&delivery))).map_err(Into::into))
    });
    let batch = mq.subscribe("t", "batch").ordered(true).limit(3);
    let batch = batch.start_batch(3, Duration::from_secs(1), move |deliveries| {
        deliveries.iter().for_each(|delivery| for_batch.send(("batch", text(delivery))).unwrap());
        std::future::ready(Ok(()))
    });
    let (single, batch) = (single.await.unwrap(), batch.await.unwrap());
    let stream = mq.subscribe("t", "stream").ordered(true).limit(3).start_stream().await.unwrap();
    let mut raw = plain.subscribe("t", "raw").start_stream().await.unwrap();

    let keyed = |payload: &str| QueueMessage::text(payload).with_key("k");
    mq.publish("t", keyed("1")).await.unwrap();
    plain.publish("t", keyed("2")).await.unwrap();
    mq.publish_all("t", [keyed("3")]).await.into_result().unwrap();

    assert_eq!(text(&raw.next().await.unwrap().unwrap()), r#"{"outer":{"inner":1}}"#);
    let streamed = stream.map_ok(|pending| (text(&pending), pending.ack()).0);
    assert_eq!(streamed.try_collect::<Vec<_>>().await.unwrap(), ["1", "3"]);
    single.closed().await.and(batch.closed().await).unwrap();
    let mut all = Vec::new();
    handled.recv_many(&mut all, 99).await;
    for group in ["single", "batch"] {
        let own: Vec<_> = all.iter().filter(|(name, _)| *name == group).map(|(_, text)| text).collect();
        assert_eq!(own, ["1", "3"], "{group}");
    }
    for group in ["single", "batch", "stream"] {
        let letters = mq.dead_letters("t", group).list().await.unwrap();
        let letters: Vec<_> = letters.iter().map(|letter| (letter.body(), letter.error_code())).collect();
        assert_eq!(letters, [(&b"2"[..], 401)], "{group}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_is_kept_as_it_came_and_can_be_redriven() {
    let (mq, _) = wrapping().await;
    let failing = mq.subscribe("t", "g").limit(1).start(async |_| Err(HandlerError::permanent("no")));
    let failing = failing.await.unwrap();
    let sent = mq.publish("t", "1").await.unwrap();
    failing.closed().await.unwrap();
    assert_eq!(mq.dead_letters("t", "g").list().await.unwrap()[0].body(), sent.message().body());
    mq.dead_letters("t", "g").redrive().await.unwrap();
    let mut again = mq.subscribe("t", "g").start_stream().await.unwrap();
    assert_eq!(text(&again.next().await.unwrap().unwrap()), "1");
}

#[tokio::test(start_paused = true)]
async fn requests_pass_through_it_at_both_ends() {
    let (mq, plain) = wrapping().await;
    let server = mq.serve("t").on_invoke(async |request: Request<u32>| Ok(request.payload() + 1));
    let server =
        server.on_stream(async |request: Request<u32>| Ok(stream::iter(0..*request.payload()).map(Ok)));
    let _server = server.start().await.unwrap();

    assert_eq!(mq.remote("t").invoke::<u32>(1).await.unwrap(), 2);
    assert_eq!(mq.remote("t").stream::<u32>(2).await.unwrap().try_collect::<Vec<_>>().await.unwrap(), [0, 1]);
    let refused = plain.remote("t").invoke::<u32>(1).await.unwrap_err();
    assert_eq!((refused.kind(), refused.code(), refused.message()), (ErrorKind::Remote, 401, "not wrapped"));
    let refused = plain.remote("t").stream::<u32>(1).await.unwrap().next().await.unwrap().unwrap_err();
    assert_eq!(refused.code(), 401);
}

/// Does what the payload says, and notes each route.
struct Obedient(mpsc::UnboundedSender<String>);

#[async_trait]
impl Middleware for Obedient {
    async fn outgoing(&self, route: Route<'_>, message: QueueMessage) -> HandlerResult<QueueMessage> {
        self.0.send(format!("out {} {:?} {}", route.topic(), route.group(), route.is_call()))?;
        match message.decode_text()?.trim_matches('"') {
            "refuse" => Err(HandlerError::new("no licence").with_code(7)),
            "panic" => panic!("oh no"),
            "inflate" => Ok(message.with_payload(vec![b'1'; 1 << 20])),
            "garble" => Ok(message.with_payload("1, \"reply_topic\": 2")),
            _ => Ok(message),
        }
    }

    async fn incoming(&self, route: Route<'_>, message: QueueMessage) -> HandlerResult<QueueMessage> {
        self.0.send(format!("in {} {:?} {}", route.topic(), route.group(), route.is_call()))?;
        match message.decode_text()? {
            "hang" => std::future::pending().await,
            _ => Ok(message),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_it_refuses_or_spoils_is_not_sent_and_fails_alone() {
    let (routes, _noted) = mpsc::unbounded_channel();
    let (mq, _) = with_and_without(|factory| factory.middleware(Obedient(routes))).await;
    mq.declare("t", "g").await.unwrap();
    let results = mq.publish_all("t", ["refuse", "panic", "inflate", "fine"]).await;
    let kinds: Vec<_> = results.iter().map(|result| result.as_ref().err().map(anymq::Error::kind)).collect();
    assert_eq!(
        kinds,
        [Some(ErrorKind::Rejected), Some(ErrorKind::Rejected), Some(ErrorKind::TooLarge), None]
    );
    let refused = mq.remote("t").invoke::<()>("refuse").await.unwrap_err();
    assert_eq!(
        (refused.code(), refused.message()),
        (7, "middleware refused a message for topic 't': no licence")
    );
    assert_eq!(mq.remote("t").invoke::<()>("garble").await.unwrap_err().kind(), ErrorKind::Decode);
    assert_eq!(mq.status("t", "g").await.unwrap().backlog(), 1);
}

#[tokio::test(start_paused = true)]
async fn it_is_told_the_programs_own_names_and_does_not_hold_up_a_close() {
    let (routes, mut noted) = mpsc::unbounded_channel();
    let (mq, _) = with_and_without(|factory| factory.middleware(Obedient(routes))).await;
    let _server = mq.serve("s").on_invoke(async |_: Request<()>| Ok(())).start().await.unwrap();
    mq.remote("s").invoke::<()>(()).await.unwrap();
    let mut stream = mq.subscribe("t", "g").start_stream().await.unwrap();
    mq.publish("t", "hang").await.unwrap();
    assert!(tokio::time::timeout(Duration::from_secs(1), stream.next()).await.is_err());
    stream.close().await.unwrap();

    let mut all = Vec::new();
    noted.recv_many(&mut all, 99).await;
    assert_eq!(all, ["out s None true", "in s None true", "out t None false", "in t Some(\"g\") false"]);
    assert_eq!(mq.status("t", "g").await.unwrap().backlog(), 1);
}
