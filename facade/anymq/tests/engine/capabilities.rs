//! What a backend says it lacks is refused, unless the engine supplies all of it.

use std::{fmt::Debug, time::Duration};

use anymq::{Capabilities, ErrorKind, Feature, Mq, QueueMessage, Request, Result, Start, Support};
use futures::stream;

use crate::scripted::Scripted;

async fn lacking(features: &[Feature]) -> Mq {
    let mut capabilities = Capabilities::default();
    for &feature in features {
        capabilities = capabilities.with(feature, Support::Unavailable);
    }
    let backend = Scripted::default();
    backend.script().capabilities = Some(capabilities);
    backend.connect().await
}

#[track_caller]
fn assert_refused(outcome: Result<impl Debug>, feature: Feature) {
    let error = outcome.unwrap_err();
    let names_it = error.message().contains(&format!("has no `{feature}`"));
    assert!(error.kind() == ErrorKind::Unsupported && names_it, "{error:?}");
}

#[tokio::test(start_paused = true)]
async fn without_order_no_ordered_group_is_made() {
    let mq = lacking(&[Feature::Order]).await;
    assert_refused(mq.subscribe("t", "g").ordered(true).start_stream().await, Feature::Order);
    assert_refused(mq.broadcast("t").ordered(true).start_stream().await, Feature::Order);
    assert_refused(mq.declare("t", "g").ordered(true).await, Feature::Order);

    let source = Scripted::default().connect().await;
    source.declare("t", "g").ordered(true).await.unwrap();
    assert_refused(source.migrate("t", "g", &mq).await, Feature::Order);

    assert_eq!(mq.status("t", "g").await.unwrap_err().kind(), ErrorKind::NotFound);
    mq.declare("t", "g").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn without_broadcasts_there_are_none() {
    let mq = lacking(&[Feature::Broadcast]).await;
    assert_refused(mq.broadcast("t").start_stream().await, Feature::Broadcast);
    mq.subscribe("t", "g").start_stream().await.unwrap().close().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn calls_need_their_own_feature_and_broadcasts() {
    for feature in [Feature::Calls, Feature::Broadcast] {
        let mq = lacking(&[feature]).await;
        assert_refused(mq.serve("t").on_invoke(async |_: Request<()>| Ok(())).start().await, feature);
        assert_refused(mq.remote("t").invoke::<()>(()).await, feature);
        assert_refused(mq.remote("t").stream::<()>(()).await, feature);
    }
}

#[tokio::test(start_paused = true)]
async fn without_streams_calls_still_work() {
    let mq = lacking(&[Feature::Streams]).await;
    let streaming = mq.serve("t").on_stream(async |_: Request<()>| Ok(stream::iter([Ok(1)])));
    assert_refused(streaming.start().await, Feature::Streams);
    assert_refused(mq.remote("t").stream::<()>(()).await, Feature::Streams);
    let _server = mq.serve("t").on_invoke(async |_: Request<()>| Ok(1)).start().await.unwrap();
    assert_eq!(mq.remote("t").invoke::<u32>(()).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn without_delays_or_replay_they_are_refused() {
    let mq = lacking(&[]).await;
    let delayed = QueueMessage::text("x").with_delay(Duration::from_secs(60));
    assert_refused(mq.publish("t", delayed.clone()).await, Feature::Delay);
    assert_refused(mq.declare("t", "g").start_at(Start::Earliest).await, Feature::Replay);
    assert_refused(mq.subscribe("t", "g").start_at(Start::Earliest).start_stream().await, Feature::Replay);
}

#[tokio::test(start_paused = true)]
async fn what_needs_nothing_of_the_backend_is_supplied_whatever_it_declares() {
    let mq = lacking(&[Feature::Retry, Feature::DeadLetters, Feature::TagFilter]).await;
    let failing =
        mq.subscribe("t", "g").tag("ours").limit(1).start(async |_| Err("no".into())).await.unwrap();
    let messages = ["theirs", "ours"].map(|tag| QueueMessage::text("x").with_tag(tag));
    mq.publish_all("t", messages).await.into_result().unwrap();
    failing.closed().await.unwrap();
    let letter = mq.dead_letters("t", "g").list().await.unwrap().remove(0);
    assert_eq!((letter.tag(), letter.origin().unwrap().attempts()), (Some("ours"), 3));
}
