//! Reading what the broker pushes to a member or a subscriber, and changing its prefetch.
//!
//! lapin buffers deliveries without limit, so they are always read within moments, if only to be dropped.
//!
//! A consumer's prefetch is fixed on the broker. To change it, the consumer is cancelled and read to its end, and a new
//! one starts on the same channel. The tags go on rising, and the channel keeps the unacked deliveries, which do not
//! count against the new prefetch. A classic queue keeps the order. A quorum queue takes back what was on its way to the old
//! consumer, and may deliver it behind the new one's first prefetch.

use std::{convert::Infallible, future::pending, time::Duration};

use anymq_core::{Error, ErrorKind, GroupSpec, Result, adapter::run_to_completion, now_ms};
use futures::{FutureExt, StreamExt};
use lapin::{
    Channel,
    message::Delivery,
    options::{BasicConsumeOptions, BasicRejectOptions},
    types::{FieldTable, ShortString},
};
use tokio::time::{Instant, interval_at, sleep, timeout};

use super::{
    buffer::Level, intake::Intake, own_queue::UNUSED_FOR, prefetch::Prefetch, quorum::ready_messages,
    returned::Returned,
};
use crate::error;

/// How often a channel without a consumer is checked. Nothing else would tell of its loss.
const CHANNEL_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// How long deliveries of a backlog may gather before they are read.
const BACKLOG_PAUSE: Duration = Duration::from_millis(1);

/// With a smaller prefetch, the broker could run out of it during that pause.
const LEAST_PREFETCH_FOR_PAUSE: usize = 128;

pub(super) struct Pushed {
    spec: GroupSpec,
    channel: Channel,
    /// Dropping this cancels it on the broker, so it is kept until the channel is closed.
    consumer: lapin::Consumer,
    /// How often the consumer was replaced. A quorum queue would take one with an earlier tag for the earlier one.
    replacements: u64,
    /// Set for an ordered group on a quorum queue.
    returned: Option<Returned>,
}

/// Why reading has stopped.
enum Stop {
    Cancelled,
    /// The buffer of a broadcast is over its limit, or that of a member has begun to drop messages.
    Full,
}

impl Pushed {
    pub(super) async fn start(
        channel: &Channel,
        queue: &ShortString,
        spec: &GroupSpec,
        prefetch: usize,
        returned: Option<Returned>,
    ) -> Result<Self> {
        let consumer = consume(channel, queue, "anymq".into(), prefetch).await?;
        Ok(Self { spec: spec.clone(), channel: channel.clone(), consumer, replacements: 0, returned })
    }

    /// Passes deliveries on until the channel or the queue is lost. Dropping this future loses none.
    pub(super) async fn forward(&mut self, intake: &Intake) -> Result<Infallible> {
        if let Some(prefetch) = &intake.prefetch {
            self.follow_window(intake, prefetch).await?;
        }
        self.read_to_end(intake).await?;
        Err(self.queue_gone())
    }

    /// Passes on the first `count` deliveries, or fewer if the queue runs empty, as when messages expire.
    pub(super) async fn forward_backlog(&mut self, intake: &Intake, mut count: u32) -> Result<()> {
        let mut was_empty = false;
        while count > 0 {
            match timeout(CHANNEL_CHECK_INTERVAL, self.consumer.next()).await {
                Ok(Some(delivery)) => {
                    self.accept(intake, delivery.map_err(error::interrupted)?);
                    count -= 1;
                    was_empty = false;
                }
                Ok(None) => return Err(self.queue_gone()),
                // It waits once more, since the last messages may have been on their way.
                Err(_) if was_empty => break,
                Err(_) => was_empty = ready_messages(&self.channel, &self.consumer.queue()).await? == 0,
            }
        }
        intake.buffer.finish();
        Ok(())
    }

    fn accept(&mut self, intake: &Intake, delivery: Delivery) -> Option<Level> {
        if let Some(returned) = &mut self.returned {
            returned.note(&delivery);
        }
        intake.accept(delivery)
    }

    /// Reads, and changes the prefetch as needed. It returns when a member is overloaded, with the least prefetch.
    async fn follow_window(&mut self, intake: &Intake, prefetch: &Prefetch) -> Result<()> {
        loop {
            let stop = tokio::select! {
                stop = self.read(intake) => Some(stop?),
                () = prefetch.wait_until_unfit() => None,
            };
            if let Some(Stop::Cancelled) = stop {
                return Err(self.queue_gone());
            }
            self.cancel(intake).await?;
            if self.spec.group().is_none() {
                let size = self.hold_broadcast(intake, prefetch).await?;
                self.resume(intake, size).await?;
            } else if stop.is_none() {
                // A paused member keeps a consumer, since that is what makes it a member.
                self.resume(intake, prefetch.choose().max(1)).await?;
            } else {
                return self.resume(intake, 1).await;
            }
        }
    }

    async fn read(&mut self, intake: &Intake) -> Result<Stop> {
        let max_bytes = self.spec.buffer_bytes().unwrap_or(usize::MAX);
        let mut last_timestamp = None;
        while let Some(delivery) = self.next_delivery(intake, last_timestamp).await {
            let delivery = delivery.map_err(error::interrupted)?;
            last_timestamp = *delivery.properties.timestamp();
            if self.accept(intake, delivery).is_none_or(|level| level.messages > 1 && level.bytes > max_bytes)
            {
                return Ok(Stop::Full);
            }
        }
        Ok(Stop::Cancelled)
    }

    /// The broker sends a backlog a few messages at a time, and each few would wake this thread, the engine and a handler.
    /// So after an old message, whose successors can spare a moment, this lets a run of them gather.
    async fn next_delivery(
        &mut self,
        intake: &Intake,
        last_timestamp: Option<u64>,
    ) -> Option<lapin::Result<Delivery>> {
        if let Some(ready) = self.consumer.next().now_or_never() {
            return ready;
        }
        let is_backlog = last_timestamp.is_some_and(|seconds| is_old(seconds, now_ms()));
        if is_backlog && intake.acks.prefetch() >= LEAST_PREFETCH_FOR_PAUSE {
            sleep(BACKLOG_PAUSE).await;
        }
        self.consumer.next().await
    }

    async fn read_to_end(&mut self, intake: &Intake) -> Result<()> {
        while let Stop::Full = self.read(intake).await? {}
        Ok(())
    }

    async fn cancel(&mut self, intake: &Intake) -> Result<()> {
        let (channel, tag) = (self.channel.clone(), self.consumer.tag());
        let cancel =
            async { channel.basic_cancel(tag, Default::default()).await.map_err(error::interrupted) };
        tokio::try_join!(self.read_to_end(intake), cancel).map(drop)
    }

    /// Leaves further messages in the queue until the engine wants them, and gives the prefetch for then.
    ///
    /// That may take longer than the broker waits for an ack, so all are acked first. A broadcast never delivers again.
    async fn hold_broadcast(&self, intake: &Intake, prefetch: &Prefetch) -> Result<usize> {
        intake.acks.ack_all();
        let max_bytes = self.spec.buffer_bytes().unwrap_or(usize::MAX) / 2;
        let mut renewals = interval_at(Instant::now() + UNUSED_FOR / 3, UNUSED_FOR / 3);
        loop {
            let size = prefetch.choose();
            let has_room =
                intake.buffer.wait_for_room(|level| level.messages < size && level.bytes <= max_bytes);
            tokio::select! {
                biased;
                () = has_room => return Ok(size),
                () = prefetch.wait_until_unfit() => {}
                lost = channel_lost(&self.channel) => return Err(lost),
                _ = renewals.tick() => self.touch_queue().await.map_err(error::interrupted)?,
            }
        }
    }

    /// Keeps a queue without a consumer from expiring. Only a fetch counts as a use of a quorum queue.
    async fn touch_queue(&self) -> lapin::Result<()> {
        match self.channel.basic_get(self.consumer.queue(), Default::default()).await? {
            Some(first) => {
                self.channel.basic_reject(first.delivery_tag, BasicRejectOptions { requeue: true }).await
            }
            None => Ok(()),
        }
    }

    async fn resume(&mut self, intake: &Intake, prefetch: usize) -> Result<()> {
        self.replacements += 1;
        let tag = format!("anymq-{}", self.replacements).into();
        intake.acks.set_prefetch(prefetch);
        self.consumer = consume(&self.channel, &self.consumer.queue(), tag, prefetch).await?;
        Ok(())
    }

    /// Prepares to give back the `unacked` deliveries in order. The broker must have applied the acks of all others.
    pub(super) async fn keep_order(&mut self, unacked: &[u64]) -> Result<()> {
        if !self.returned.as_ref().is_some_and(Returned::may_have_more) {
            return Ok(());
        }
        // The answer comes behind the deliveries that are still on their way, such as those for the last acks.
        let (channel, queue) = (self.channel.clone(), self.consumer.queue());
        let ready = self.discard_during(ready_messages(&channel, &queue)).await?;
        let Some(returned) = self.returned.take().filter(|_| ready > 0) else { return Ok(()) };
        returned.rotate(&self.channel, &mut self.consumer, unacked).await.map_err(error::interrupted)
    }

    /// Runs a request of the closing channel, and drops the deliveries that come before its answer.
    pub(super) async fn discard_during<T>(&mut self, request: impl Future<Output = T>) -> T {
        let answer = tokio::select! {
            answer = request => answer,
            never = self.discard() => match never {},
        };
        // lapin's thread may have passed on the last of them together with the answer.
        self.discard().now_or_never();
        answer
    }

    /// Drops deliveries for as long as it is polled.
    async fn discard(&mut self) -> Infallible {
        while let Some(Ok(delivery)) = self.consumer.next().await {
            if let Some(returned) = &mut self.returned {
                returned.note_unread(&delivery);
            }
        }
        pending().await
    }

    /// lapin's stream simply ends when the broker cancels the consumer.
    fn queue_gone(&self) -> Error {
        let text = format!(
            "the queue of {} was deleted or has moved, or a message was held beyond `consumer_timeout`",
            self.spec
        );
        Error::new(ErrorKind::Unavailable, text)
    }
}

/// Whether a message is surely more than a second old. AMQP's timestamps count whole seconds.
fn is_old(timestamp: u64, now_ms: u64) -> bool {
    (now_ms / 1000).saturating_sub(timestamp) >= 2
}

async fn channel_lost(channel: &Channel) -> Error {
    while channel.status().connected() {
        sleep(CHANNEL_CHECK_INTERVAL).await;
    }
    Error::new(ErrorKind::Unavailable, "the connection to RabbitMQ was lost")
}

async fn consume(
    channel: &Channel,
    queue: &ShortString,
    tag: ShortString,
    prefetch: usize,
) -> Result<lapin::Consumer> {
    let prefetch = prefetch.try_into().unwrap_or(u16::MAX);
    channel.basic_qos(prefetch, Default::default()).await.map_err(error::failed)?;
    basic_consume(channel, queue, tag, BasicConsumeOptions::default()).await
}

/// Starts a consumer on the broker. lapin keeps a consumer and its channel for ever if nobody awaits the broker's
/// answer, so the request goes on when this future is dropped.
pub(super) async fn basic_consume(
    channel: &Channel,
    queue: &ShortString,
    tag: ShortString,
    options: BasicConsumeOptions,
) -> Result<lapin::Consumer> {
    let channel = channel.clone();
    let queue = queue.clone();
    run_to_completion(async move {
        channel.basic_consume(queue, tag, options, FieldTable::default()).await.map_err(error::interrupted)
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timestamp_that_was_cut_to_seconds_or_is_ahead_makes_no_message_old() {
        // The last is a foreign one, in milliseconds.
        assert_eq!(
            [98, 99, 100, 105, 100_000].map(|at| is_old(at, 100_001)),
            [true, false, false, false, false]
        );
    }
}
