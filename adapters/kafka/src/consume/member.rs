//! A client that reads one topic: joining a group, polling, and leaving. Everything here blocks.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use anymq_core::{
    Error, ErrorKind, OffsetTracker, Result,
    adapter::{CommitThrottle, Progress},
};
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode as Code},
};

use super::{
    offsets::Offsets,
    rebalance::{MemberContext, Queues},
    stall::Stalls,
};
use crate::{
    connection::{Connection, FencedIds, GroupClient, TopicGroup, new_instance_id},
    error::{self, Severity},
    protocol::{ffi, record_queue, threads::Stop},
};

pub(super) type RecordQueue = record_queue::RecordQueue<MemberContext>;

pub(super) struct MemberSettings<'a> {
    pub(super) names: TopicGroup,
    /// librdkafka's settings, beyond those of every consumer.
    pub(super) tuning: &'a [(&'a str, &'a str)],
    pub(super) queues: Queues,
    /// How long a rebalance waits for the attempts that are running.
    pub(super) drain_limit: Duration,
    /// Ends that wait.
    pub(super) stop: &'a Stop,
    /// Whether it will [`join`](Member::join) its group. If not, it is given its partitions with [`Member::assign`].
    pub(super) joins_group: bool,
}

/// It unparks the thread that made it when there is something to [`poll`](Self::poll).
pub(super) struct Member<'a> {
    pub(super) client: GroupClient<'a, MemberContext>,
    instance_id: String,
    /// `None` for a client that does not join its group.
    fenced_ids: Option<&'a FencedIds>,
}

impl<'a> Member<'a> {
    pub(super) fn new(connection: &'a Connection, settings: MemberSettings<'_>) -> Result<Self> {
        let MemberSettings { names, tuning, queues, drain_limit, stop, joins_group } = settings;
        let fenced_ids = joins_group.then_some(&connection.fenced_ids);
        let instance_id = fenced_ids.and_then(|ids| ids.take(&names.group)).unwrap_or_else(new_instance_id);
        let context = MemberContext::new(&connection.config, &names, queues, drain_limit, stop.clone());
        let client = GroupClient::new(&connection.config, names, &instance_id, tuning, context)?;
        Ok(Self { client, instance_id, fenced_ids })
    }

    fn context(&self) -> &MemberContext {
        self.client.consumer.context()
    }

    pub(super) fn offsets(&self) -> &Arc<Offsets> {
        &self.context().offsets
    }

    pub(super) fn stalls(&self) -> &Arc<Stalls> {
        &self.context().stalls
    }

    /// Where each partition that is ours stands.
    pub(super) fn positions(&self) -> Result<TopicPartitionList> {
        let positions = self.offsets().lock().tracker.positions();
        self.client.explain(self.client.names.position_list(&positions))
    }

    /// Splits a partition's queue off the main one. It calls `wake` when it stops being empty.
    ///
    /// Each queue that [`Queues`] names must be split off before the member joins or is assigned partitions.
    pub(super) fn split_queue(
        &self,
        partition: i32,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<RecordQueue> {
        RecordQueue::split_off(&self.client.consumer, &self.client.names.topic, partition, wake)
            .ok_or_else(no_queue)
    }

    /// Starts to join the group. The partitions come in a later poll.
    pub(super) fn join(&self) -> Result<()> {
        self.stalls().begin_rebalance();
        self.client.explain(self.client.consumer.subscribe(&[&self.client.names.topic]))
    }

    pub(super) fn has_joined(&self) -> bool {
        self.context().has_joined()
    }

    /// Reads partitions from these starts on, without joining the group.
    pub(super) fn assign(&self, starts: Vec<(i32, Progress)>) -> Result<()> {
        let client = &self.client;
        let mut positions = Vec::new();
        for (partition, start) in starts {
            positions.push((partition, start.position()));
            self.context().assign(&client.consumer, partition);
            self.context().commits.resume(partition, start);
        }
        let positions = client.explain(client.names.position_list(&positions))?;
        client.explain(client.consumer.assign(&positions))
    }

    /// Also reads, from their start, those of the first `count` partitions that it does not have.
    pub(super) fn assign_new_partitions(&self, count: i32) -> Result<()> {
        let client = &self.client;
        let known = self.offsets().lock().tracker.assigned().count() as i32;
        if count <= known {
            return Ok(());
        }
        client.explain(client.consumer.fetch_metadata(Some(&client.names.topic), client.config.timeout))?;
        (known..count).for_each(|partition| self.context().assign(&client.consumer, partition));
        let added = client.explain(
            client.names.offset_list((known..count).map(|partition| (partition, Offset::Beginning))),
        )?;
        client.explain(client.consumer.incremental_assign(&added))
    }

    pub(super) fn take_resets(&self) -> Vec<(i32, i64)> {
        std::mem::take(&mut self.context().resets.lock())
    }

    /// Serves one rebalance, error or other event, and says whether there was one.
    pub(super) fn poll(&self) -> Result<bool> {
        if let Err(error) = self.context().check_positions(&self.client.consumer) {
            let text = format!("cannot check the position in '{}': {error}", self.client.names.topic);
            return Err(Error::new(ErrorKind::Unavailable, text));
        }
        let config = self.client.config;
        if self.context().was_refused.swap(false, Ordering::Relaxed)
            && config.login.has_changed_since(&self.client.secrets)
        {
            return Err(config.unreachable("the secrets have changed"));
        }
        let polled = self.client.consumer.poll(Duration::ZERO);
        if let Some(error) = self.context().logged_error.lock().take() {
            self.ignore_transient(&error)?;
        }
        match polled {
            Some(Ok(record)) => match self.context().queues {
                Queues::Separate { partitions } if record.partition() >= partitions => Ok(true),
                // The record has missed its queue. If we went on, the next commit would skip it.
                _ => Err(no_queue()),
            },
            Some(Err(error)) => self.ignore_transient(&error).map(|()| true),
            None => Ok(self.context().take_ran_callback()),
        }
    }

    /// Passes over an error from which the client recovers by itself, and gives back any other.
    pub(super) fn ignore_transient(&self, error: &KafkaError) -> Result<()> {
        let names = &self.client.names;
        if let Some(fenced_ids) = self.fenced_ids
            && error::is_fenced(error)
        {
            fenced_ids.insert(&names.group, &self.instance_id);
        }
        // librdkafka looks for a coordinator even when it joins no group, and reads on without one.
        if self.fenced_ids.is_none() && error::code_of(error) == Code::GroupAuthorizationFailed {
            return Ok(());
        }
        let explained = self.client.explain_code(error::code_of(error));
        let explained = explained.context(format_args!("reading '{}'", names.topic));
        match Severity::of(error, &explained) {
            Severity::Transient => {}
            Severity::Warning => tracing::warn!("{explained}"),
            Severity::Fatal => return Err(explained),
        }
        Ok(())
    }

    /// Commits every position that has moved.
    pub(super) fn commit(&self) -> Result<()> {
        self.client.explain(self.context().commits.commit(&self.client.consumer))
    }

    /// The same as the consumer closes, with all that is finished beyond the positions.
    pub(super) fn commit_last(&self) -> Result<()> {
        self.client.explain(self.context().commit_last(&self.client.consumer))
    }

    /// The work of the committer thread.
    pub(super) async fn keep_committing(&self, throttle: &CommitThrottle) -> Result<Infallible> {
        self.context().commits.keep_committing(&self.client.consumer, throttle).await
    }

    /// A member with an instance id leaves its group when it unsubscribes, but not when it closes. One that did not
    /// leave would hold up the others until its session ends.
    fn leave(&self) {
        let consumer = &self.client.consumer;
        let deadline = Instant::now() + self.client.config.timeout;
        // Leaving needs the member id, which a join that is under way has yet to bring.
        self.client.poll_while(|| !ffi::has_member_id(consumer) && Instant::now() < deadline);
        consumer.unsubscribe();
        self.client.poll_while(|| ffi::has_member_id(consumer) && Instant::now() < deadline);
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        // This revokes all tokens, and leaves the last rebalance nothing to wait for or to commit.
        self.offsets().lock().tracker = OffsetTracker::default();
        let consumer = &self.client.consumer;
        let can_leave = consumer.client().fatal_error().is_none();
        if can_leave && consumer.subscription().is_ok_and(|topics| topics.count() > 0) {
            self.leave();
        }
    }
}

fn no_queue() -> Error {
    Error::new(ErrorKind::Unavailable, "the Kafka client has no queue for a partition")
}
