//! What a program is told, and what happens to its calls, when the broker is away. The clock is paused.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use anymq::{Error, ErrorKind, Mq, QueueMessage, Request, Server};
use anymq_core::TopicKind;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use crate::scripted::{Scripted, outage};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

/// The error of a publish whose tries fail with these kinds, one after another.
async fn failure_after(kinds: &[ErrorKind]) -> Error {
    let backend = Scripted::default();
    let mut kinds = Vec::from(kinds).into_iter();
    backend.on_publish(move |batch| Some(batch.fail(&Error::new(kinds.next()?, "no"))));
    backend.connect().await.publish("t", "x").await.unwrap_err()
}

#[tokio::test(start_paused = true)]
async fn a_refusal_after_an_unanswered_try_says_that_the_message_may_be_stored() {
    for refusal in [ErrorKind::Auth, ErrorKind::NotFound, ErrorKind::Closed] {
        let plain = failure_after(&[refusal]).await;
        assert_eq!((plain.kind(), plain.may_be_stored()), (refusal, false));
        for unanswered in [ErrorKind::Unavailable, ErrorKind::Timeout] {
            let error = failure_after(&[unanswered, refusal]).await;
            assert_eq!((error.kind(), error.may_be_stored()), (refusal, true));
            assert!(error.message().contains("may have stored"), "{error}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_whose_receipts_are_missing_may_be_stored_and_one_that_is_too_large_is_not() {
    let backend = Scripted::default();
    backend.on_publish(|_| Some(Vec::new()));
    let mq = backend.connect().await;
    assert!(mq.publish("t", "x").await.unwrap_err().may_be_stored());
    assert!(!mq.publish("t", QueueMessage::new(vec![0; 1 << 20])).await.unwrap_err().may_be_stored());
}

#[tokio::test(start_paused = true)]
async fn closing_in_an_outage_says_that_acks_are_unconfirmed() {
    // The slow close is still under way when the subscription is closed.
    for close_time in [Duration::ZERO, 5 * SECOND] {
        let backend = Scripted::default();
        backend.script().close_time = close_time;
        let mq = backend.connect().await;
        let subscription = mq.subscribe("t", "g").start(async |_| Ok(())).await.unwrap();
        mq.publish("t", "x").await.unwrap();
        sleep(SECOND).await;
        backend.cut_off_consumers(true);
        sleep(SECOND).await;
        let error = subscription.close().await.unwrap_err();
        assert!(error.is_temporary() && error.message().contains("may come again"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn closing_in_an_outage_is_clean_for_a_broadcast_and_for_a_group_that_has_acked_nothing() {
    let backend = Scripted::default();
    let mq = backend.connect().await;
    let _broadcast = mq.broadcast("t").start(async |_| Ok(())).await.unwrap();
    let _idle = mq.subscribe("other", "g").start(async |_| Ok(())).await.unwrap();
    mq.publish("t", "x").await.unwrap();
    sleep(SECOND).await;
    backend.cut_off_consumers(true);
    sleep(SECOND).await;
    mq.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn closing_in_an_outage_reports_an_ack_that_came_too_late_and_nothing_otherwise() {
    for messages in [0, 1] {
        let backend = Scripted::default();
        backend.script().closes_cleanly = true;
        let mq = backend.connect().await;
        let slow = async |_| {
            sleep(10 * SECOND).await;
            Ok(())
        };
        let _subscription = mq.subscribe("t", "g").start(slow).await.unwrap();
        mq.publish_all("t", vec!["x"; messages]).await.into_result().unwrap();
        sleep(SECOND).await;
        backend.cut_off_consumers(true);
        sleep(SECOND).await;
        assert_eq!(mq.shutdown().await.is_err(), messages == 1);
        let left = backend.connect_directly().await.status("t", "g").await.unwrap().backlog();
        assert_eq!(left, messages as u64);
    }
}

#[tokio::test(start_paused = true)]
async fn closing_after_an_outage_fails_only_if_the_drain_finishes_a_message_from_before_it() {
    for (close_after, is_clean) in [(SECOND, false), (HOUR, true)] {
        let backend = Scripted::default();
        let mq = backend.connect().await;
        let slow = async |_| {
            sleep(100 * SECOND).await;
            Ok(())
        };
        let subscription = mq.subscribe("t", "g").drain_timeout(HOUR).start(slow).await.unwrap();
        mq.publish("t", "x").await.unwrap();
        for cut_off in [true, false] {
            sleep(10 * SECOND).await;
            backend.cut_off_consumers(cut_off);
        }
        sleep(10 * SECOND + close_after).await;
        assert_eq!(subscription.close().await.is_ok(), is_clean);
        assert_eq!(mq.status("t", "g").await.unwrap().backlog() == 0, is_clean);
    }
}

/// A server that cannot reach any inbox for its first 100 s, which is longer than a publish waits.
struct MutedServer {
    backend: Scripted,
    caller: Mq,
    runs: Arc<AtomicU32>,
    server: Server,
}

impl MutedServer {
    async fn start(idempotent: bool) -> Self {
        let backend = Scripted::default();
        let mute_until = Instant::now() + 100 * SECOND;
        backend.on_publish(move |batch| {
            let is_lost = batch.topic().kind() == TopicKind::Inbox && Instant::now() < mute_until;
            is_lost.then(|| batch.fail(&outage()))
        });
        let runs = Arc::new(AtomicU32::new(0));
        let counter = runs.clone();
        let server = backend
            .connect()
            .await
            .serve("t")
            .idempotent(idempotent)
            .on_invoke(move |request: Request<u32>| {
                counter.fetch_add(1, Ordering::Relaxed);
                ready(Ok(request.into_payload()))
            })
            .on_stream(async |_: Request<()>| Ok(stream::iter(0..3).map(Ok)));
        let server = server.start().await.unwrap();
        Self { caller: backend.connect_directly().await, backend, runs, server }
    }

    async fn unacked(&self) -> u64 {
        sleep(SECOND).await;
        self.caller.status("t", "default").await.unwrap().backlog()
    }
}

#[tokio::test(start_paused = true)]
async fn an_idempotent_call_whose_reply_was_lost_runs_again() {
    let server = MutedServer::start(true).await;
    let remote = server.caller.remote("t");
    let chunks = remote.stream::<u32>(()).timeout(HOUR).await.unwrap();
    assert_eq!(remote.invoke::<u32>(7).timeout(HOUR).await.unwrap(), 7);
    assert_eq!(chunks.try_collect::<Vec<_>>().await.unwrap(), [0, 1, 2]);
    assert_eq!(server.unacked().await, 0);
}

#[tokio::test(start_paused = true)]
async fn an_idempotent_call_whose_reply_was_lost_runs_again_when_it_is_redelivered() {
    // The copy comes while the first run is still trying to reply, or after that has given up.
    for outage in [5 * SECOND, 120 * SECOND] {
        let server = MutedServer::start(true).await;
        let call = tokio::spawn(server.caller.remote("t").invoke::<u32>(7).timeout(HOUR).into_future());
        sleep(SECOND).await;
        server.backend.cut_off_consumers(true);
        sleep(outage).await;
        server.backend.cut_off_consumers(false);
        assert_eq!(call.await.unwrap().unwrap(), 7);
        assert_eq!(server.unacked().await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_reply_was_lost_does_not_run_again_unless_it_is_idempotent_and_awaited() {
    for (idempotent, timeout) in [(false, HOUR), (true, 10 * SECOND)] {
        let server = MutedServer::start(idempotent).await;
        let error = server.caller.remote("t").invoke::<u32>(7).timeout(timeout).await.unwrap_err();
        sleep(HOUR).await;
        assert_eq!(error.kind(), ErrorKind::Timeout);
        assert_eq!((server.runs.load(Ordering::Relaxed), server.unacked().await), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_draining_server_gives_back_a_call_whose_reply_was_lost() {
    let muted = MutedServer::start(true).await;
    let _call = tokio::spawn(muted.caller.remote("t").invoke::<u32>(7).timeout(HOUR).into_future());
    sleep(10 * SECOND).await;
    muted.server.close().await.unwrap();
    let unacked = muted.caller.status("t", "default").await.unwrap().backlog();
    assert_eq!((muted.runs.load(Ordering::Relaxed), unacked), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_stream_whose_reader_has_died_does_not_run_again_for_ever() {
    let muted = MutedServer::start(true).await;
    muted
        .backend
        .on_publish(|batch| (batch.topic().kind() == TopicKind::Inbox).then(|| batch.fail(&outage())));
    let request = serde_json::json!({
        "__class__": "DmqRequestMessage", "message_id": "m", "reply_topic": "gone", "enable_stream": true,
        "anymq": { "window": { "chunks": 10, "bytes": 1000 } },
    });
    muted.caller.publish("t", request.to_string()).await.unwrap();
    sleep(10 * SECOND).await;
    assert_eq!(muted.unacked().await, 1);
    sleep(120 * SECOND).await;
    assert_eq!(muted.unacked().await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_broadcast_counts_a_reconnect_as_a_loss_and_a_group_does_not() {
    let backend = Scripted::default();
    let mq = backend.connect().await;
    let member = mq.subscribe("t", "g").start(async |_| Ok(())).await.unwrap();
    let listener = mq.broadcast("t").start(async |_| Ok(())).await.unwrap();
    for is_cut_off in [true, false] {
        backend.cut_off_consumers(is_cut_off);
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    }
    assert_eq!([member, listener].map(|subscription| subscription.stats().losses()), [0, 1]);
}
