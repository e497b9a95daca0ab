//! The suite on a memory backend that is made to work as brokers do, so that the engine's paths for those are tested
//! without one: it confirms after a latency and has a publish window, stores one offset for a consumer in place of
//! single acks, and limits how long a message may be held. The clock is paused.

use std::{
    collections::VecDeque,
    future::ready,
    sync::{Arc, Mutex},
    time::Duration,
};

use anymq::{Delivery, HandlerError, MessageQueueConfig, MessageQueueFactory, Mq, RetryPolicy};
use anymq_core::{
    Backend, Capabilities, Consumer, ErrorKind, GroupSpec, Inbound, MessageQueue, Outbound, QueueMessage,
    Receipts, Resource, Result, Settings, Token,
    adapter::{CommitThrottle, Committer, OffsetTracker},
    async_trait,
};
use anymq_memory::MemoryBackend;
use anymq_testkit::{Seen, Target};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

const LATENCY: Duration = Duration::from_millis(2);
const MAX_HOLD: Duration = Duration::from_secs(1800);

#[derive(Default)]
struct LogLike(MemoryBackend);

#[async_trait]
impl Backend for LogLike {
    fn name(&self) -> &str {
        "log"
    }

    async fn connect(&self, settings: &Settings) -> Result<Arc<dyn MessageQueue>> {
        Ok(Arc::new(LogQueue { memory: self.0.connect(settings).await?, throttle: Arc::default() }))
    }
}

struct LogQueue {
    memory: Arc<dyn MessageQueue>,
    throttle: Arc<CommitThrottle>,
}

#[async_trait]
impl MessageQueue for LogQueue {
    fn capabilities(&self) -> Capabilities {
        self.memory.capabilities().with_publish_window(4).with_sparse_acks(false).with_max_hold(MAX_HOLD)
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        let receipts = self.memory.publish(batch).await;
        sleep(LATENCY).await;
        receipts
    }

    async fn subscribe(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        // A log lets a member read on past a message that it has not acked, and memory counts those against the prefetch.
        // Doubling it comes near enough, and still lets members share a group's messages.
        let roomy = group.clone().with_prefetch(2 * group.prefetch());
        Ok(Box::new(LogConsumer::new(self.memory.subscribe(&roomy).await?, self.throttle.clone())))
    }

    async fn declare(&self, what: &Resource) -> Result<()> {
        self.memory.declare(what).await
    }

    async fn remove(&self, what: &Resource) -> Result<()> {
        self.memory.remove(what).await
    }

    async fn browse(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(LogConsumer::new(self.memory.browse(group).await?, self.throttle.clone())))
    }

    async fn backlog(&self, group: &GroupSpec) -> Result<u64> {
        self.memory.backlog(group).await
    }

    async fn ping(&self) -> Result<()> {
        self.memory.ping().await
    }

    async fn close(&self) -> Result<()> {
        self.memory.close().await
    }

    fn now_ms(&self) -> u64 {
        self.memory.now_ms()
    }
}

/// Numbers the messages as it receives them. A commit acks, in memory, all that lie before the position.
struct LogConsumer {
    log: Arc<Log>,
    _committing: AbortOnDropHandle<()>,
}

struct Log {
    memory: Box<dyn Consumer>,
    offsets: Mutex<Offsets>,
    committer: Committer,
}

#[derive(Default)]
struct Offsets {
    tracker: OffsetTracker<()>,
    next: u64,
    /// Memory's own tokens, by offset.
    uncommitted: VecDeque<(u64, Token)>,
}

impl LogConsumer {
    fn new(memory: Box<dyn Consumer>, throttle: Arc<CommitThrottle>) -> Self {
        let log = Arc::new(Log { memory, offsets: Mutex::default(), committer: Committer::default() });
        log.offsets.lock().unwrap().tracker.assign(());
        let shared = log.clone();
        let committing = tokio::spawn(async move {
            let commit = || {
                shared.commit();
                ready(Ok(()))
            };
            shared.committer.run(&throttle, commit).await.unwrap();
        });
        Self { log, _committing: AbortOnDropHandle::new(committing) }
    }
}

impl Log {
    fn commit(&self) {
        let mut offsets = self.offsets.lock().unwrap();
        for ((), position) in offsets.tracker.uncommitted() {
            while let Some((_, token)) = offsets.uncommitted.pop_front_if(|(offset, _)| *offset < position) {
                self.memory.ack(token);
            }
            offsets.tracker.mark_committed(&(), position);
        }
    }
}

#[async_trait]
impl Consumer for LogConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        let received = self.log.memory.receive(max).await?;
        let mut offsets = self.log.offsets.lock().unwrap();
        let mut batch = Vec::new();
        for (message, token) in received.into_iter().map(Inbound::into_parts) {
            let offset = offsets.next;
            offsets.next += 1;
            offsets.uncommitted.push_back((offset, token));
            batch.push(Inbound::new(message, offsets.tracker.deliver(&(), offset).unwrap()));
        }
        Ok(batch)
    }

    fn ack(&self, token: Token) {
        self.log.offsets.lock().unwrap().tracker.ack(&token);
        self.log.committer.request();
    }

    async fn close(&self) -> Result<()> {
        self.log.commit();
        self.log.memory.close().await
    }
}

async fn connect() -> Mq {
    let factory = MessageQueueFactory::new().register(LogLike::default());
    factory.create(&MessageQueueConfig::default().with_backend("log")).await.unwrap()
}

fn named(id: &str) -> QueueMessage {
    QueueMessage::text(id).with_message_id(id)
}

#[tokio::test(start_paused = true)]
async fn the_whole_suite_passes() {
    Target::new(LogLike::default(), MessageQueueConfig::default()).run().await.assert_passed();
}

#[tokio::test(start_paused = true)]
async fn what_was_acked_behind_an_unfinished_message_comes_again_with_it() {
    let mq = connect().await;
    let seen = Seen::default();
    let note = seen.clone();
    let handler = move |delivery: Delivery| {
        let id = delivery.message().message_id().to_owned();
        note.push(id.clone());
        ready(if id == "b" { Err(HandlerError::retry_after(MAX_HOLD / 10, "later")) } else { Ok(()) })
    };
    let subscription = mq.subscribe("t", "g").start(handler).await.unwrap();
    mq.publish_all("t", ["a", "b", "c"].map(named)).await.into_result().unwrap();
    seen.at_least(3).await;
    subscription.close().await.unwrap();
    assert_eq!(mq.status("t", "g").await.unwrap().backlog(), 2);
}

#[tokio::test(start_paused = true)]
async fn taking_out_one_dead_letter_keeps_those_on_either_side() {
    let mq = connect().await;
    let failing = async |_| Err(HandlerError::permanent("no"));
    let subscription = mq.subscribe("t", "g").ordered(true).limit(3).start(failing).await.unwrap();
    mq.publish_all("t", ["a", "b", "c"].map(|id| named(id).with_key("k"))).await.into_result().unwrap();
    subscription.closed().await.unwrap();
    assert_eq!(mq.dead_letters("t", "g").ids(["b"]).purge().await.unwrap(), 1);
    let letters = mq.dead_letters("t", "g").list().await.unwrap();
    assert_eq!(letters.iter().map(QueueMessage::message_id).collect::<Vec<_>>(), ["a", "c"]);
}

#[tokio::test(start_paused = true)]
async fn no_retry_waits_for_longer_than_the_broker_lets_a_message_be_held() {
    let mq = connect().await;
    let too_patient = mq.subscribe("t", "g").retry(RetryPolicy::attempts(2).backoff(MAX_HOLD));
    assert_eq!(too_patient.start_stream().await.unwrap_err().kind(), ErrorKind::Config);

    let began = Instant::now();
    let attempts = Seen::default();
    let note = attempts.clone();
    let handler = move |_| {
        note.push(began.elapsed().as_secs());
        ready(Err(HandlerError::retry_after(10 * MAX_HOLD, "later")))
    };
    let subscription = mq.subscribe("t", "g").limit(1).start(handler).await.unwrap();
    mq.publish("t", "x").await.unwrap();
    subscription.closed().await.unwrap();
    assert_eq!(attempts.now(), [0, 600, 1200]);
}
