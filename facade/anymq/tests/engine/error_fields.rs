//! What an error says in its fields, and what a handler's error keeps in a box.

use std::{error::Error as StdError, time::Duration};

use anymq::{
    Error, ErrorKind, HandlerError, MessageQueueConfig, MessageQueueFactory, Position, Request, TestMq,
};
use futures::{TryStreamExt, stream};

#[track_caller]
fn check<T>(result: anymq::Result<T>, operation: &str, topic: Option<&str>) {
    let Err(error) = result else { panic!("{operation} has succeeded") };
    assert_eq!((error.operation(), error.topic()), (Some(operation), topic), "{error}");
}

#[tokio::test(start_paused = true)]
async fn each_operation_names_itself_and_its_topic_without_the_prefix() {
    let factory = MessageQueueFactory::new();
    check(factory.create(&MessageQueueConfig::default().with_backend("none")).await, "connect", None);
    let mq = TestMq::with(factory, &MessageQueueConfig::memory().with_prefix("shop")).await.unwrap();
    let too_large = || vec![0; 1 << 20];

    for name in ["t", "a bad name"] {
        let topic = Some(name);
        check(mq.publish(name, too_large()).await, "publish", topic);
        check(mq.publish_all(name, [too_large()]).await.into_result(), "publish", topic);
        check(mq.publish_all(name, ["x"]).to_group("g").await.into_result(), "publish", topic);
        check(mq.prepare(name, too_large()).await, "prepare", topic);
        check(mq.subscribe(name, "no good").start_stream().await, "subscribe", topic);
        check(mq.declare(name, "no good").await, "declare", topic);
        check(mq.serve(name).start().await, "serve", topic);
        check(mq.remote(name).invoke::<u8>(()).await, "invoke", topic);
        check(async { mq.remote(name).stream::<u8>(()).await?.try_next().await }.await, "stream", topic);
        check(mq.status(name, "g").await, "status", topic);
        check(mq.peek(name, "g", 1).await, "peek", topic);
        check(mq.seek(name, "g", Position::Latest).await, "seek", topic);
        check(mq.dead_letters(name, "g").list().await, "list", topic);
        check(mq.dead_letters(name, "g").ids(["1"]).redrive().await, "redrive", topic);
        check(mq.migrate(name, "g", &mq).await, "migrate", topic);
    }

    let serve = mq.serve("s").on_invoke(async |_: Request<()>| Ok("text"));
    let _server =
        serve.on_stream(async |_: Request<()>| Ok(stream::iter([Ok("text")]))).start().await.unwrap();
    check(mq.remote("s").invoke::<u8>(()).await, "invoke", Some("s"));
    check(mq.remote("s").stream::<u8>(()).await.unwrap().try_next().await, "stream", Some("s"));

    let (began, mut has_begun) = tokio::sync::mpsc::unbounded_channel();
    let hang = async |began: tokio::sync::mpsc::UnboundedSender<()>, _| {
        began.send(())?;
        std::future::pending().await
    };
    let hung = mq.subscribe("t", "g").state(began).start(hang).await.unwrap();
    mq.publish("t", "x").await.unwrap();
    has_begun.recv().await;
    check(hung.close().await, "subscribe", Some("t"));
}

#[test]
fn a_boxed_error_keeps_what_should_happen_to_the_message() {
    let minute = Duration::from_secs(60);
    let restored = HandlerError::from(HandlerError::retry_after(minute, "busy").with_code(9).into_boxed());
    assert_eq!((restored.wait(), restored.code(), restored.is_permanent()), (Some(minute), Some(9), false));

    let cause = Error::new(ErrorKind::Backend, "outer").with_source("inner");
    let boxed = HandlerError::permanent(cause).with_code(9).into_boxed();
    let wrapped = HandlerError::from(Error::new(ErrorKind::Backend, "context").with_source(boxed));
    assert_eq!((wrapped.is_permanent(), wrapped.code()), (true, Some(9)));
    assert_eq!(wrapped.to_string(), "context: outer: inner");

    let hidden = std::io::Error::other(HandlerError::permanent("text").into_boxed());
    let restored = HandlerError::from(hidden);
    assert_eq!((restored.is_permanent(), &*restored.to_string()), (true, "text"));

    let for_main: Box<dyn StdError> = HandlerError::new("text").into();
    assert_eq!(for_main.to_string(), "text");
    assert!(HandlerError::from(serde_json::from_str::<u8>("x").unwrap_err()).is_permanent());
}
