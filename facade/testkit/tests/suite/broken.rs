//! The suite must fail a backend that is broken, and hold one to what it declares.

use std::{sync::Arc, time::Duration};

use anymq_core::*;
use anymq_memory::MemoryBackend;
use anymq_testkit::Target;

#[derive(Clone, Copy, PartialEq)]
enum Defect {
    DropsAcks,
    AcksOnReceipt,
    LosesAHeader,
    ConfirmsEarly,
    ReversesBatches,
    IgnoresShortDelays,
    /// No defect: it says that it lacks this too.
    Lacks(Feature),
    /// No defect: it has only what every backend must have, and says so.
    Minimal,
}

struct Broken<T>(T, Defect);

#[async_trait]
impl Backend for Broken<MemoryBackend> {
    fn name(&self) -> &str {
        "broken"
    }

    async fn connect(&self, settings: &Settings) -> Result<Arc<dyn MessageQueue>> {
        Ok(Arc::new(Broken(self.0.connect(settings).await?, self.1)))
    }
}

#[async_trait]
impl MessageQueue for Broken<Arc<dyn MessageQueue>> {
    fn capabilities(&self) -> Capabilities {
        match self.1 {
            Defect::Minimal => Capabilities::default().with(Feature::Priority, Support::Native),
            Defect::Lacks(feature) => self.0.capabilities().with(feature, Support::Unavailable),
            _ => self.0.capabilities(),
        }
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        let mut messages = batch.messages().to_vec();
        match self.1 {
            Defect::LosesAHeader => {
                messages = messages.into_iter().map(|message| message.without_header("TAGS")).collect()
            }
            Defect::ReversesBatches => messages.reverse(),
            Defect::IgnoresShortDelays => {
                let is_soon = |due: u64| due < self.now_ms() + 100_000;
                for message in
                    messages.iter_mut().filter(|message| message.deliver_at_ms().is_some_and(is_soon))
                {
                    *message = message.clone().with_deliver_at_ms(0);
                }
            }
            Defect::ConfirmsEarly => {
                let queue = self.0.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    queue.publish(batch).await
                });
                return vec![Ok(()); messages.len()];
            }
            _ => {}
        }
        self.0
            .publish(Outbound::new(batch.topic().clone(), messages, batch.deadline()).with_passes_cap(true))
            .await
    }

    async fn subscribe(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(Broken(self.0.subscribe(group).await?, self.1)))
    }

    async fn declare(&self, what: &Resource) -> Result<()> {
        self.0.declare(what).await
    }

    async fn remove(&self, what: &Resource) -> Result<()> {
        self.0.remove(what).await
    }

    async fn browse(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        self.0.browse(group).await
    }

    async fn backlog(&self, group: &GroupSpec) -> Result<u64> {
        self.0.backlog(group).await
    }

    async fn ping(&self) -> Result<()> {
        self.0.ping().await
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }

    fn now_ms(&self) -> u64 {
        self.0.now_ms()
    }
}

#[async_trait]
impl Consumer for Broken<Box<dyn Consumer>> {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        let batch = self.0.receive(max).await?.into_iter().map(Inbound::into_parts);
        let inbound = |(message, token): (QueueMessage, Token)| {
            if self.1 == Defect::AcksOnReceipt {
                self.0.ack(token.lease().token(token.position()));
            }
            Inbound::new(message, token)
        };
        Ok(batch.map(inbound).collect())
    }

    fn ack(&self, token: Token) {
        if self.1 != Defect::DropsAcks {
            self.0.ack(token);
        }
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }
}

fn target(defect: Defect) -> Target {
    Target::new(Broken(MemoryBackend::default(), defect), Default::default())
}

#[tokio::test(start_paused = true)]
async fn each_defect_fails_the_case_that_is_about_it() {
    for (defect, case) in [
        (Defect::DropsAcks, "after_a_clean_close_exactly_the_unhandled_messages_remain"),
        (Defect::AcksOnReceipt, "later_acks_never_cover_an_unfinished_message_in_a_crash"),
        (Defect::LosesAHeader, "awkward_and_reserved_headers_stay_plain_headers"),
        (Defect::ConfirmsEarly, "a_confirmed_message_outlives_its_publisher"),
        (Defect::ReversesBatches, "keys_keep_their_order_while_members_retry_join_and_leave"),
        (Defect::IgnoresShortDelays, "a_delayed_message_outlives_its_publisher_and_its_consumer"),
    ] {
        target(Defect::Minimal).run_case(case).await.unwrap();
        assert!(target(defect).run_case(case).await.is_err(), "{case} passed");
    }
}

#[tokio::test(start_paused = true)]
async fn a_report_names_the_cases_that_failed_and_no_others() {
    let report = target(Defect::LosesAHeader).run().await;
    let failed: Vec<_> = report.failures().map(|(case, _)| case).collect();
    assert_eq!(
        failed,
        ["arbitrary_messages_keep_every_property", "awkward_and_reserved_headers_stay_plain_headers"]
    );
    assert!(std::panic::catch_unwind(|| report.assert_passed()).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_backend_without_delays_passes_by_refusing_them() {
    target(Defect::Minimal).run().await.assert_passed();
}

#[tokio::test(start_paused = true)]
async fn a_backend_without_order_broadcasts_or_calls_passes_by_refusing_them() {
    for feature in [Feature::Order, Feature::Broadcast, Feature::Calls, Feature::Streams] {
        target(Defect::Lacks(feature)).run().await.assert_passed();
    }
}
