//! Streamed replies.

use std::sync::atomic::Ordering;

use anymq::{DmqMessage, ErrorKind, QueueMessage, Request, codes};
use anymq_core::TopicKind;
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{services::*, support::*};
use crate::{
    kit::Kit,
    seen::{Seen, eventually},
};

fn seq(message: &QueueMessage) -> u64 {
    DmqMessage::decode(message.body().to_vec()).unwrap().seq()
}

pub(super) async fn a_stream_arrives_whole_in_order_and_pipelined(kit: Kit) {
    let mq = kit.mq().await;
    let (serving, tap) = kit.tapped().await;
    let topic = kit.topic();
    let batches = Seen::default();
    let _server = Log::start(&serving, &topic).await;
    let note = batches.clone();
    tap.tamper(TopicKind::Inbox, move |batch| Ok(batch).inspect(|batch| note.push(batch.len())));
    for count in [0, 1, 5000] {
        let (chunks, end) = read(mq.remote(&topic).stream(json!({"count": count})).await.unwrap()).await;
        assert_eq!((chunks, end.ok()), (Vec::from_iter(0..count), Some(())));
    }
    assert!(batches.now().iter().any(|&size| size > 1), "chunks must not be confirmed one by one");
}

pub(super) async fn a_failure_in_mid_stream_comes_after_the_chunks_before_it(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let _server = Log::start(&mq, &topic).await;
    for (then, code, text) in FAILURES {
        let (chunks, end) =
            read(mq.remote(&topic).stream(json!({"count": 2, "then": then})).await.unwrap()).await;
        assert_eq!((chunks, refused(end, ErrorKind::Remote, text).code()), (vec![0, 1], code));
    }
}

pub(super) async fn the_timeout_of_a_stream_is_for_each_chunk(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let (_server, log) = Log::start(&mq, &topic).await;
    mq.remote(&topic).invoke::<u32>(1).await.unwrap();
    let steady = || mq.remote(&topic).stream(json!({"count": 25, "pause_ms": 200})).timeout(4 * SECOND);
    let stalling = mq.remote(&topic).stream(json!({"count": 2, "then": "hang"})).timeout(4 * SECOND);
    let (whole, cut, stalled) = tokio::join!(
        read(steady().await.unwrap()),
        read(steady().total_timeout(3 * SECOND).await.unwrap()),
        read(stalling.await.unwrap())
    );
    assert_eq!((whole.0.len(), whole.1.ok()), (25, Some(())));
    refused(cut.1, ErrorKind::Timeout, "did not end within 3s");
    assert_eq!(stalled.0, [0, 1]);
    refused(stalled.1, ErrorKind::Timeout, "sent nothing for 4s");
    log.cancelled.at_least(1).await;
}

pub(super) async fn a_slow_reader_holds_back_its_own_stream_and_no_other_call(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let (_server, log) = Log::start(&kit.mq().await, &topic).await;
    let made = || log.chunks.load(Ordering::Relaxed);
    let mut chunks = mq.remote(&topic).stream::<u64>(json!({"count": 1_000_000})).await.unwrap();
    for read in [0, 3000, 6000] {
        eventually("the window to fill", || async { made() >= read + 1536 }).await;
        assert_eq!(mq.remote(&topic).invoke::<u64>(read).await.unwrap(), read);
        assert!(made() <= read + 2048, "{} chunks were made and {read} read", made());
        let next: Vec<_> = chunks.by_ref().take(3000).map(Result::unwrap).collect().await;
        assert_eq!(next, Vec::from_iter(read..read + 3000));
    }
}

pub(super) async fn a_small_stream_buffer_narrows_the_window(kit: Kit) {
    let (mq, _) = kit.configured("limits.stream_buffer = '16kB'").await;
    let topic = kit.topic();
    let (_server, log) = Log::start(&kit.mq().await, &topic).await;
    let made = || log.chunks.load(Ordering::Relaxed);
    let chunks = mq.remote(&topic).stream(json!({"count": 100})).await.unwrap();
    eventually("the window to fill", || async { made() >= 10 }).await;
    mq.remote(&topic).invoke::<u32>(1).await.unwrap();
    assert_eq!(made(), 10);
    let (chunks, end) = read(chunks).await;
    assert_eq!((chunks, end.ok()), (Vec::from_iter(0..100), Some(())));
}

pub(super) async fn a_second_run_that_repeats_chunks_is_not_idle(kit: Kit) {
    let mq = kit.mq().await;
    let (doomed, tap) = kit.tapped().await;
    let topic = kit.topic();
    let log = Log::default();
    let _doomed = log.serve(&doomed, &topic).idempotent(true).start().await.unwrap();
    let opening = mq.remote(&topic).stream::<u64>(json!({"count": 50, "then": "hang"})).timeout(8 * SECOND);
    let mut chunks = opening.await.unwrap();
    assert_eq!(chunks.by_ref().take(50).map(Result::unwrap).count().await, 50);
    tap.crash();
    let begun = Seen::default();
    let note = begun.clone();
    let slowly = move |_: Request<Value>| {
        note.push(());
        std::future::ready(Ok(stream::iter(0..51).then(async |number| {
            tokio::time::sleep(SECOND / 5).await;
            Ok(number)
        })))
    };
    let _heir = kit.mq().await.serve(&topic).idempotent(true).on_stream(slowly).start().await.unwrap();
    begun.at_least(1).await;
    let (rest, end) = read(chunks).await;
    assert_eq!((rest, end.ok()), (vec![50], Some(())));
}

pub(super) async fn a_lost_credit_is_sent_again(kit: Kit) {
    let (mq, tap) = kit.tapped().await;
    let topic = kit.topic();
    let _server = Log::start(&kit.mq().await, &topic).await;
    tap.tamper(TopicKind::Control, |_| Ok(Vec::new()));
    let mut chunks = mq.remote(&topic).stream::<u64>(json!({"count": 2100})).await.unwrap();
    assert_eq!(chunks.by_ref().take(2048).count().await, 2048);
    tap.stop_tampering();
    assert_eq!(read(chunks).await.0, Vec::from_iter(2048..2100));
}

pub(super) async fn dropping_a_stream_cancels_its_handler(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let (_server, log) = Log::start(&kit.mq().await, &topic).await;
    let mut chunks =
        mq.remote(&topic).stream::<u64>(json!({"count": 1, "then": "hang", "name": "s"})).await.unwrap();
    assert_eq!(chunks.next().await.unwrap().unwrap(), 0);
    log.begun.at_least(1).await;
    let dropped = tokio::time::Instant::now();
    drop(chunks);
    assert_eq!(log.cancelled.at_least(1).await, ["s"]);
    assert!(dropped.elapsed() < 55 * SECOND, "it ended only because the server gave the reader up for dead");
}

pub(super) async fn duplicated_and_reordered_chunks_are_mended_and_a_gap_is_an_error(kit: Kit) {
    let mq = kit.mq().await;
    let (serving, tap) = kit.tapped().await;
    let topic = kit.topic();
    let _server = Log::start(&serving, &topic).await;
    let mut held = Vec::new();
    tap.tamper(TopicKind::Inbox, move |batch| {
        held.extend(batch);
        let is_whole = held.iter().any(|message| seq(message) == 20);
        Ok(held
            .drain(..if is_whole { held.len() } else { 0 })
            .rev()
            .flat_map(|message| [message.clone(), message])
            .collect())
    });
    let twenty = || mq.remote(&topic).stream(json!({"count": 20}));
    let (chunks, end) = read(twenty().await.unwrap()).await;
    assert_eq!((chunks, end.ok()), (Vec::from_iter(0..20), Some(())));

    tap.tamper(TopicKind::Inbox, |batch| Ok(batch.into_iter().filter(|message| seq(message) != 7).collect()));
    let (chunks, end) = read(twenty().timeout(4 * SECOND).await.unwrap()).await;
    assert_eq!(chunks, Vec::from_iter(0..7));
    refused(end, ErrorKind::Incomplete, "chunk 7");
}

pub(super) async fn a_server_that_dies_or_shuts_down_gives_an_error_and_no_short_success(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let begin = async || {
        let (serving, tap) = kit.tapped().await;
        let (server, _) = Log::start(&serving, &topic).await;
        mq.remote(&topic).invoke::<u32>(1).await.unwrap();
        let mut chunks =
            mq.remote(&topic).stream(json!({"count": 3, "then": "hang"})).timeout(5 * SECOND).await.unwrap();
        assert_eq!(chunks.by_ref().take(3).map(Result::unwrap).collect::<Vec<u64>>().await, [0, 1, 2]);
        (server, tap, chunks)
    };
    let (server, _, chunks) = begin().await;
    refused(server.close().await, ErrorKind::Timeout, "cancelled");
    assert_eq!(refused(read(chunks).await.1, ErrorKind::Remote, "shut down").code(), codes::STOPPED);

    let (_server, tap, chunks) = begin().await;
    tap.crash();
    refused(read(chunks).await.1, ErrorKind::Timeout, "has died");
}
