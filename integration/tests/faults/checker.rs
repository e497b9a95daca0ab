//! The checker finds what a broken backend does, and nothing on a sound one.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anymq::MessageQueueFactory;
use anymq_core::{
    Backend, Capabilities, Consumer, GroupSpec, MessageQueue, Outbound, QueueMessage, Receipts, Resource,
    Result, Settings, async_trait,
};
use anymq_integration::faults::{History, Id, PATIENCE, Verdict, Violation, Workload};
use anymq_memory::MemoryBackend;
use tokio::time::Instant;

/// Changes a batch of the workload's messages, and says whether it did.
type Flaw = fn(&mut Vec<QueueMessage>) -> bool;

/// The memory backend, with a flaw that strikes once.
struct Flawed(Flaw);

struct FlawedQueue {
    memory: Arc<dyn MessageQueue>,
    flaw: Flaw,
    struck: AtomicBool,
}

#[async_trait]
impl Backend for Flawed {
    fn name(&self) -> &str {
        "memory"
    }

    async fn connect(&self, settings: &Settings) -> Result<Arc<dyn MessageQueue>> {
        let memory = MemoryBackend::default().connect(settings).await?;
        Ok(Arc::new(FlawedQueue { memory, flaw: self.0, struck: AtomicBool::new(false) }))
    }
}

#[async_trait]
impl MessageQueue for FlawedQueue {
    fn capabilities(&self) -> Capabilities {
        self.memory.capabilities()
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        let mut messages = batch.messages().to_vec();
        if batch.topic().as_str() == "orders" && !self.struck.load(Ordering::Relaxed) {
            self.struck.store((self.flaw)(&mut messages), Ordering::Relaxed);
        }
        let stored = self.memory.publish(Outbound::new(batch.topic().clone(), messages, batch.deadline()));
        vec![stored.await.into_iter().collect(); batch.messages().len()]
    }

    async fn subscribe(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        self.memory.subscribe(group).await
    }

    async fn declare(&self, what: &Resource) -> Result<()> {
        self.memory.declare(what).await
    }

    async fn remove(&self, what: &Resource) -> Result<()> {
        self.memory.remove(what).await
    }

    async fn browse(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        self.memory.browse(group).await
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
}

async fn verdict_with(flaw: Flaw) -> Verdict {
    let factory = MessageQueueFactory::new().register(Flawed(flaw));
    let workload =
        Workload::start(factory, "backend = 'memory'".into(), 1, 1000, Workload::USUAL_PAUSE).await;
    workload.reach(500).await;
    workload.finish(PATIENCE).await
}

#[tokio::test(start_paused = true)]
async fn a_sound_backend_passes() {
    let verdict = verdict_with(|_| false).await;
    assert_eq!(verdict.violations, []);
    assert!(verdict.confirmed >= 500 && verdict.answered > 0, "{verdict:?}");
    assert_eq!((verdict.unconfirmed, verdict.duplicates, verdict.unanswered), (0, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn one_message_that_is_confirmed_and_dropped_is_lost() {
    let verdict = verdict_with(|batch| batch.pop().is_some()).await;
    assert!(matches!(verdict.violations[..], [Violation::Lost(_)]), "{verdict:?}");
}

#[tokio::test(start_paused = true)]
async fn two_swapped_messages_of_one_key_are_out_of_order() {
    let verdict = verdict_with(|batch| {
        let pair = batch.windows(2).position(|pair| pair[0].key() == pair[1].key());
        pair.map(|first| batch.swap(first, first + 1)).is_some()
    });
    let verdict = verdict.await;
    assert!(matches!(verdict.violations[..], [Violation::Reordered(_)]), "{verdict:?}");
}

#[tokio::test(start_paused = true)]
async fn a_message_that_is_stored_twice_is_counted_for_each_group_and_is_no_violation() {
    let verdict = verdict_with(|batch| {
        batch.push(batch[0].clone());
        true
    });
    let verdict = verdict.await;
    assert_eq!((verdict.duplicates, verdict.violations), (2, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_message_that_nobody_published_is_invented() {
    const STRANGER: Id = Id { key: u32::MAX, number: 0 };
    let verdict = verdict_with(|batch| {
        batch.push(QueueMessage::json(&STRANGER).unwrap());
        true
    });
    assert_eq!(verdict.await.violations, [Violation::Invented(STRANGER), Violation::Invented(STRANGER)]);
}

#[tokio::test(start_paused = true)]
async fn a_delay_that_is_ignored_is_early() {
    let forgets_the_delay: Flaw = |batch| {
        let delayed = batch.iter_mut().find(|message| message.deliver_at_ms().is_some());
        delayed.map(|message| *message = message.clone().with_deliver_at_ms(1)).is_some()
    };
    let factory = MessageQueueFactory::new().register(Flawed(forgets_the_delay));
    let workload =
        Workload::start(factory, "backend = 'memory'".into(), 1, 1000, Workload::USUAL_PAUSE).await;
    let id = workload.publish_delayed(Duration::from_secs(3600)).await;
    assert_eq!(workload.finish(PATIENCE).await.violations, [Violation::Early(id), Violation::Early(id)]);
}

#[tokio::test(start_paused = true)]
async fn an_operation_that_never_ends_and_a_reply_to_another_call_are_violations() {
    let history = History::default();
    history.timed("publish", Duration::from_secs(1), std::future::pending::<()>()).await;
    history.called(Instant::now(), 1, Some(2));
    assert_eq!(history.check().violations, [Violation::Overdue("publish"), Violation::WrongReply(1)]);
}
