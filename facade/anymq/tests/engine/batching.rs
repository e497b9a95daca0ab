//! How concurrent publishes are gathered into batches, on a backend whose confirmations take time. The clock is paused.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anymq::{Capabilities, Error, ErrorKind, Mq, QueueMessage, Receipt, Result};
use futures::future::join_all;
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};

use crate::scripted::{Scripted, outage};

const LATENCY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
struct Batch {
    /// How many times the latency had passed when it was sent.
    round: u128,
    topic: String,
    ids: Vec<usize>,
}

struct Setup {
    backend: Scripted,
    mq: Mq,
    batches: Arc<Mutex<Vec<Batch>>>,
}

impl Setup {
    async fn new(window: usize) -> Self {
        Self::failing(window, |_, _| None).await
    }

    /// `failure` is given a message's id and the round.
    async fn failing(window: usize, failure: fn(usize, u128) -> Option<Error>) -> Self {
        let backend = Scripted::default();
        backend.script().capabilities = Some(Capabilities::default().with_publish_window(window));
        backend.script().latency = LATENCY;
        let began = Instant::now();
        let batches = Arc::<Mutex<Vec<Batch>>>::default();
        let log = batches.clone();
        backend.on_publish(move |batch| {
            let round = began.elapsed().as_millis() / LATENCY.as_millis();
            let ids: Vec<usize> =
                batch.messages().iter().map(|sent| sent.message_id().parse().unwrap()).collect();
            let receipts = ids.iter().map(|&id| failure(id, round).map_or(Ok(()), Err)).collect();
            log.lock().unwrap().push(Batch { round, topic: batch.topic().to_string(), ids });
            Some(receipts)
        });
        Self { mq: backend.connect().await, backend, batches }
    }

    fn spawn(&self, topic: &str, id: usize) -> JoinHandle<Result<Receipt>> {
        tokio::spawn(self.mq.publish(topic, message(id)).into_future())
    }

    async fn publish_at_once(&self, count: usize) -> Vec<Result<Receipt>> {
        let tasks: Vec<_> = (0..count).map(|id| self.spawn("t", id)).collect();
        join_all(tasks).await.into_iter().map(|task| task.unwrap()).collect()
    }

    fn batches(&self) -> Vec<Batch> {
        self.batches.lock().unwrap().clone()
    }

    fn sent(&self) -> Vec<Vec<usize>> {
        self.batches().into_iter().map(|batch| batch.ids).collect()
    }
}

fn message(id: usize) -> QueueMessage {
    QueueMessage::text("x").with_message_id(id.to_string())
}

#[tokio::test(start_paused = true)]
async fn a_publish_to_an_idle_topic_leaves_at_once_and_alone() {
    let setup = Setup::new(4).await;
    let began = Instant::now();
    for id in 0..3 {
        setup.mq.publish("t", message(id)).await.unwrap();
    }
    assert_eq!((setup.sent(), began.elapsed()), (vec![vec![0], vec![1], vec![2]], 3 * LATENCY));
}

#[tokio::test(start_paused = true)]
async fn publishes_that_come_meanwhile_leave_together_in_order_and_within_the_window() {
    for window in [1, 4] {
        let setup = Setup::new(window).await;
        assert!(setup.publish_at_once(5000).await.iter().all(Result::is_ok));
        assert_eq!(setup.sent().concat(), Vec::from_iter(0..5000));
        let batches = setup.batches();
        for round in batches.chunk_by(|first, second| first.round == second.round) {
            let messages: usize = round.iter().map(|batch| batch.ids.len()).sum();
            assert!(
                round.len() <= window && messages <= 1024,
                "{} batches, {messages} messages",
                round.len()
            );
        }
        assert!(batches.last().unwrap().round <= 6, "the window was not kept full");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_of_several_messages_stays_below_a_million_bytes() {
    let setup = Setup::new(1).await;
    let large = |id| setup.mq.publish("t", message(id).with_payload(vec![0; 400_000])).into_future();
    assert!(join_all((0..8).map(large)).await.iter().all(Result::is_ok));
    assert_eq!(setup.sent(), [vec![0], vec![1, 2], vec![3, 4], vec![5, 6], vec![7]]);
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_prefers_one_batch_gets_one_large_batch_at_a_time() {
    for (prefers_one, sizes) in [(true, &[1024][..]), (false, &[256; 4])] {
        let setup = Setup::new(4).await;
        setup.backend.script().prefers_one_batch = prefers_one;
        assert!(setup.publish_at_once(5000).await.iter().all(Result::is_ok));
        assert_eq!(setup.sent().concat(), Vec::from_iter(0..5000));
        let third_round = setup.batches().into_iter().filter(|batch| batch.round == 2);
        assert_eq!(Vec::from_iter(third_round.map(|batch| batch.ids.len())), sizes);
    }
}

#[tokio::test(start_paused = true)]
async fn one_batch_at_a_time_does_not_wait_for_a_publish_that_the_program_leaves_unpolled() {
    let setup = Setup::new(4).await;
    setup.backend.script().prefers_one_batch = true;
    let mut left = setup.mq.publish("t", message(0)).into_future();
    assert!(futures::poll!(&mut left).is_pending());
    for id in 1..4 {
        setup.mq.publish("t", message(id)).await.unwrap();
    }
    left.await.unwrap();
    assert_eq!(setup.sent(), [[0], [1], [2], [3]]);
}

#[tokio::test(start_paused = true)]
async fn a_share_of_one_batch_does_not_wait_for_a_publish_that_the_program_leaves_unpolled() {
    let setup = Setup::new(2).await;
    let mut left = [0, 1].map(|id| setup.mq.publish(&format!("t{id}"), message(id)).into_future());
    for publish in &mut left {
        assert!(futures::poll!(publish).is_pending());
    }
    setup.mq.publish("t0", message(2)).await.unwrap();
    assert!(join_all(left).await.iter().all(Result::is_ok));
    assert_eq!(setup.sent(), [[0], [1], [2]]);
}

#[tokio::test(start_paused = true)]
async fn batch_keys_share_the_window_and_each_gets_batches_of_its_own() {
    let setup = Setup::new(4).await;
    setup.backend.script().batch_key = Some(|message| message.message_id().parse::<usize>().unwrap() % 4);
    assert!(setup.publish_at_once(12_000).await.iter().all(Result::is_ok));
    let sent = setup.sent();
    for key in 0..4 {
        let own = sent.iter().filter(|ids| ids[0] % 4 == key).flatten().copied();
        assert_eq!(Vec::from_iter(own), Vec::from_iter((key..12_000).step_by(4)));
    }
    let third_round = setup.batches().into_iter().filter(|batch| batch.round == 2);
    assert_eq!(Vec::from_iter(third_round.map(|batch| batch.ids.len())), [1024; 4]);
}

#[tokio::test(start_paused = true)]
async fn batch_keys_do_not_split_the_batches_of_many_busy_topics() {
    let setup = Setup::new(4).await;
    setup.backend.script().batch_key =
        Some(|message| message.message_id().parse::<usize>().unwrap() / 100 % 4);
    let tasks: Vec<_> = (0..1000).map(|id| setup.spawn(&format!("t{}", id % 100), id)).collect();
    assert!(join_all(tasks).await.into_iter().all(|task| task.unwrap().is_ok()));
    let last_of_a_topic = setup.sent().into_iter().find(|ids| ids.contains(&999)).unwrap();
    assert!(last_of_a_topic.ends_with(&[699, 799, 899, 999]), "{last_of_a_topic:?}");
}

#[tokio::test(start_paused = true)]
async fn busy_topics_share_the_window_and_each_gets_a_batch() {
    let setup = Setup::new(4).await;
    let tasks: Vec<_> = (0..16_000).map(|id| setup.spawn(&format!("t{}", id % 8), id)).collect();
    assert!(join_all(tasks).await.into_iter().all(|task| task.unwrap().is_ok()));
    let second_round = setup.batches().into_iter().filter(|batch| batch.round == 1);
    let mut topics: Vec<_> = second_round.map(|batch| batch.topic).collect();
    topics.sort();
    assert_eq!(topics, ["t0", "t1", "t2", "t3", "t4", "t5", "t6", "t7"]);
}

#[tokio::test(start_paused = true)]
async fn each_publisher_gets_its_own_result_and_only_what_an_outage_failed_is_sent_again() {
    let failure = |id, round| match id {
        2 => Some(Error::new(ErrorKind::TooLarge, "no")),
        3 if round == 1 => Some(outage()),
        _ => None,
    };
    let setup = Setup::failing(1, failure).await;
    let failed: Vec<_> = setup.publish_at_once(5).await.iter().map(Result::is_err).collect();
    assert_eq!(failed, [false, false, true, false, false]);
    assert_eq!(setup.sent(), [vec![0], vec![1, 2, 3, 4], vec![3]]);
}

#[tokio::test(start_paused = true)]
async fn a_publish_that_is_dropped_or_overdue_while_it_waits_is_never_sent() {
    let setup = Setup::new(1).await;
    let (first, dropped) = (setup.spawn("t", 0), setup.spawn("t", 1));
    let overdue = tokio::spawn(setup.mq.publish("t", message(2)).timeout(LATENCY / 2).into_future());
    let last = setup.spawn("t", 3);
    sleep(LATENCY / 4).await;
    dropped.abort();
    assert!(first.await.unwrap().is_ok() && last.await.unwrap().is_ok());
    assert_eq!(overdue.await.unwrap().unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(setup.sent(), [[0], [3]]);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_publish_that_is_in_flight_strands_none_behind_it() {
    let setup = Setup::new(1).await;
    let (first, second) = (setup.spawn("t", 0), setup.spawn("t", 1));
    sleep(LATENCY / 4).await;
    first.abort();
    second.await.unwrap().unwrap();
    assert_eq!(setup.sent(), [[0], [1]]);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_sends_what_waits() {
    let setup = Setup::new(1).await;
    let tasks: Vec<_> = (0..3000).map(|id| setup.spawn("t", id)).collect();
    sleep(LATENCY / 4).await;
    setup.mq.shutdown().await.unwrap();
    assert_eq!(setup.sent().concat().len(), 3000);
    assert!(join_all(tasks).await.into_iter().all(|task| task.unwrap().is_ok()));
}

#[tokio::test(start_paused = true)]
async fn a_panic_of_the_backend_fails_its_batch_and_no_later_one() {
    let setup = Setup::new(1).await;
    let (first, second) = (setup.spawn("t", 0), setup.spawn("t", 1));
    first.await.unwrap().unwrap();
    setup.backend.script().panics = true;
    assert!(second.await.unwrap().unwrap_err().may_be_stored());
    setup.backend.script().panics = false;
    setup.mq.publish("t", message(2)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn messages_for_a_partition_that_is_down_hold_up_no_others() {
    let setup = Setup::failing(4, |id, _| id.is_multiple_of(4).then(outage)).await;
    let mut healthy = Vec::new();
    for id in 0..400 {
        let (publish, began) = (setup.spawn("t", id), Instant::now());
        if !id.is_multiple_of(4) {
            healthy.push(tokio::spawn(async move { publish.await.unwrap().map(|_| began.elapsed()) }));
        }
        sleep(LATENCY / 5).await;
    }
    let longest = join_all(healthy).await.into_iter().map(|task| task.unwrap().unwrap()).max().unwrap();
    assert!(longest <= 6 * LATENCY, "{longest:?}");
}

#[tokio::test(start_paused = true)]
async fn what_a_backend_has_confirmed_is_answered_while_its_batch_hangs() {
    let setup = Setup::new(1).await;
    let first = setup.spawn("t", 0);
    sleep(LATENCY / 4).await;
    setup.backend.script().latency = Duration::from_secs(3600);
    setup.backend.on_publish(|batch| {
        batch.confirmations().insert(1);
        None
    });
    let (began, stuck, confirmed) = (Instant::now(), setup.spawn("t", 1), setup.spawn("t", 2));
    assert!(first.await.unwrap().is_ok() && confirmed.await.unwrap().is_ok());
    assert!(began.elapsed() <= 4 * LATENCY);
    assert_eq!(stuck.await.unwrap().unwrap_err().kind(), ErrorKind::Timeout);

    let results = setup.mq.publish_all("t", [message(3), message(4)]).await;
    assert_eq!(results.into_iter().map(|result| result.is_ok()).collect::<Vec<_>>(), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn few_batches_are_in_flight_while_nothing_is_confirmed() {
    let setup = Setup::new(4).await;
    setup.backend.script().latency = Duration::from_secs(3600);
    for id in 0..200 {
        setup.spawn("t", id);
        sleep(LATENCY).await;
    }
    assert!(setup.sent().len() < 60, "{}", setup.sent().len());
    setup.backend.script().latency = LATENCY;
    let began = Instant::now();
    setup.mq.publish("t", message(200)).await.unwrap();
    assert!(began.elapsed() <= 21 * LATENCY);
}

#[tokio::test(start_paused = true)]
async fn what_is_confirmed_in_a_second_try_is_answered_while_that_hangs() {
    let setup = Setup::failing(1, |id, _| (id > 1).then(outage)).await;
    let tasks = [0, 1, 2, 3].map(|id| setup.spawn("t", id));
    sleep(3 * LATENCY / 2).await;
    setup.backend.script().latency = Duration::from_secs(3600);
    setup.backend.on_publish(|batch| {
        batch.confirmations().insert(1);
        None
    });
    let (began, [.., stuck, confirmed]) = (Instant::now(), tasks);
    assert!(confirmed.await.unwrap().is_ok() && began.elapsed() < 10 * LATENCY);
    assert!(stuck.await.unwrap().is_err());
}
