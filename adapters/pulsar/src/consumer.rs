//! Receiving from every partition of a topic.
//!
//! The broker sends only what it has permits for, and permits are renewed as messages are handed out. That bounds the
//! buffer without ever holding up an ack.

use std::{collections::VecDeque, mem, sync::Arc, time::Duration};

use anymq_core::{Consumer, Error, Inbound, Result, Token, async_trait};
use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};

use crate::{
    attachment::{Attachment, Subscription},
    cluster::Cluster,
    connection::Event,
    entry, error,
    unacked::{Unacked, is_due},
};

/// More permits than this make nothing faster.
const MAX_PERMITS: usize = 1000;

/// How often a partitioned topic is checked for new partitions.
const GROWTH_CHECK: Duration = Duration::from_secs(5);

/// How often a browser checks whether what it waits for is still there.
const END_CHECK: Duration = Duration::from_secs(1);

pub(crate) struct PulsarConsumer {
    cluster: Arc<Cluster>,
    topic: String,
    partitions: Vec<Attachment>,
    /// Permits per partition.
    window: u32,
    unacked: Mutex<Unacked>,
    intake: tokio::sync::Mutex<Intake>,
}

struct Intake {
    events: mpsc::UnboundedReceiver<Event>,
    ready: VecDeque<(usize, Inbound)>,
    /// Per partition, the permits that are used up and not yet renewed.
    spent: Vec<u32>,
    /// Per partition, when browsing.
    ends: Option<Vec<End>>,
    next_check: Option<Instant>,
    failure: Option<Error>,
}

/// Where browsing a partition ends. The count is needed too, since the last entry may have been acked.
struct End {
    last_entry: (u64, u64),
    entries_left: u64,
}

impl PulsarConsumer {
    /// Attaches to every partition. Nothing arrives before `follow` or `browse`.
    pub(crate) async fn attach(
        cluster: &Arc<Cluster>,
        topic: &str,
        to: &Subscription,
        prefetch: usize,
    ) -> Result<Self> {
        let names = cluster.partitions(topic).await?;
        let (sender, events) = mpsc::unbounded_channel();
        let attach = |(index, name)| Attachment::open(cluster, name, to, index, sender.clone());
        let partitions = try_join_all(names.iter().map(String::as_str).enumerate().map(attach)).await?;
        let intake = Intake {
            events,
            ready: VecDeque::new(),
            spent: vec![0; partitions.len()],
            ends: None,
            next_check: (names != [topic]).then(|| Instant::now() + GROWTH_CHECK),
            failure: None,
        };
        Ok(Self {
            cluster: cluster.clone(),
            topic: topic.into(),
            window: prefetch.min(MAX_PERMITS).div_ceil(partitions.len()) as u32,
            partitions,
            unacked: Mutex::default(),
            intake: intake.into(),
        })
    }

    /// Receives without end.
    pub(crate) fn follow(self) -> Self {
        self.partitions.iter().for_each(|partition| partition.permit(self.window));
        self
    }

    /// Receives what is there now.
    pub(crate) async fn browse(mut self) -> Result<Self> {
        let ends = try_join_all(self.partitions.iter().map(|partition| async {
            // In this order, the count covers all up to the last entry.
            let (_, last_entry) = partition.range().await?;
            Ok::<_, Error>(End { last_entry, entries_left: partition.backlog().await? })
        }))
        .await?;
        let intake = self.intake.get_mut();
        (intake.ends, intake.next_check) = (Some(ends), Some(Instant::now() + END_CHECK));
        Ok(self.follow())
    }

    pub(crate) fn partitions(&self) -> &[Attachment] {
        &self.partitions
    }

    fn accept(&self, intake: &mut Intake, event: Event) {
        let (partition, delivery, payload) = match event {
            Ok(entry) => entry,
            Err(why) => return intake.failure = Some(why),
        };
        let id = &delivery.message_id;
        if let Some(End { last_entry, entries_left }) = intake.ends.as_mut().map(|ends| &mut ends[partition])
        {
            let entry = (id.ledger_id, id.entry_id);
            let wanted = *entries_left > 0 && entry <= *last_entry;
            *entries_left = if entry < *last_entry { entries_left.saturating_sub(1) } else { 0 };
            if !wanted {
                return;
            }
        }
        let charged = payload.metadata.num_messages_in_batch().max(1).unsigned_abs();
        let messages = entry::unpack(id, payload);
        let count = messages.len();
        if count == 1 {
            // A batch that stayed packed has used up a permit for each of its messages.
            intake.spent[partition] = intake.spent[partition].saturating_add(charged - 1);
        }
        let first = self.unacked.lock().add(partition, id, count, &delivery.ack_set);
        let lease = self.partitions[partition].lease();
        let due =
            messages.into_iter().enumerate().filter(|(index, _)| is_due(&delivery.ack_set, count, *index));
        intake.ready.extend(
            due.map(|(index, message)| (partition, Inbound::new(message, lease.token(first + index as u64)))),
        );
    }

    fn hand_out(&self, intake: &mut Intake, max: usize) -> Vec<Inbound> {
        let Intake { ready, spent, .. } = intake;
        let count = max.min(ready.len());
        let handed = ready.drain(..count).map(|(partition, inbound)| {
            spent[partition] = spent[partition].saturating_add(1);
            if spent[partition] >= self.window.div_ceil(2) {
                self.partitions[partition].permit(mem::take(&mut spent[partition]));
            }
            inbound
        });
        handed.collect()
    }

    async fn check(&self, intake: &mut Intake) -> Result<()> {
        if let Some(ends) = &mut intake.ends {
            // Entries can leave a backlog without being delivered: expired ones, and transactions' markers.
            for (index, end) in ends.iter_mut().enumerate().filter(|(_, end)| end.entries_left > 0) {
                if self.partitions[index].backlog().await? <= self.unacked.lock().count(index) {
                    end.entries_left = 0;
                }
            }
        } else if self.cluster.has_grown(&self.topic, self.partitions.len()).await {
            return Err(error::unavailable(format!("{} has gained partitions", self.topic)));
        }
        intake.next_check =
            Some(Instant::now() + if intake.ends.is_some() { END_CHECK } else { GROWTH_CHECK });
        Ok(())
    }
}

#[async_trait]
impl Consumer for PulsarConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        let intake = &mut *self.intake.lock().await;
        loop {
            if intake.next_check.is_some_and(|at| at <= Instant::now()) {
                Box::pin(self.check(intake)).await?;
            }
            while intake.ready.len() < max
                && let Ok(event) = intake.events.try_recv()
            {
                self.accept(intake, event);
            }
            if let Some(failure) = &intake.failure {
                return Err(failure.clone());
            }
            let ended = intake.ends.as_ref().is_some_and(|ends| ends.iter().all(|end| end.entries_left == 0));
            if ended || !intake.ready.is_empty() {
                return Ok(self.hand_out(intake, max));
            }
            let event = match intake.next_check {
                Some(at) => timeout_at(at, intake.events.recv()).await,
                None => Ok(intake.events.recv().await),
            };
            if let Ok(event) = event {
                self.accept(intake, event.ok_or_else(error::closed)?);
            }
        }
    }

    fn ack(&self, token: Token) {
        // The lock is held until the ack is queued, so that `close` cannot come in between.
        let mut unacked = self.unacked.lock();
        if let Some((partition, id)) = unacked.ack(token.position()) {
            self.partitions[partition].ack(id);
        }
    }

    async fn close(&self) -> Result<()> {
        self.unacked.lock().drain_partial().for_each(|(partition, id)| self.partitions[partition].ack(id));
        join_all(self.partitions.iter().map(Attachment::close)).await.into_iter().collect::<Result<()>>()?;
        if self.partitions.iter().any(|partition| partition.lease().is_revoked()) {
            return Err(error::unavailable(
                "Pulsar had closed the consumer before, so some acks may be lost",
            ));
        }
        Ok(())
    }
}
