//! A consumer client for one group of one topic. Making, using and dropping it all block.
//!
//! By itself it serves to ask the broker about offsets. `consume::member` builds the client that reads on top of it.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anymq_core::{Error, GroupSpec, Result, Topic};
use rdkafka::{
    ClientContext, Offset, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
};

use crate::{
    config::{Config, Secrets},
    error, names,
    protocol::threads,
};

/// A topic and a group, by their names on the broker.
#[derive(Clone)]
pub(crate) struct TopicGroup {
    pub(crate) topic: String,
    pub(crate) group: String,
    /// What each of the group's commits carries.
    pub(crate) commit_metadata: &'static str,
}

impl TopicGroup {
    pub(crate) fn of(config: &Config, spec: &GroupSpec) -> Self {
        Self {
            topic: config.names.topic(spec.topic()).into(),
            group: config.names.group(spec),
            commit_metadata: names::commit_metadata(spec.ordered()),
        }
    }

    /// A topic's delay topic, and the group that relays from it.
    pub(crate) fn of_relay(config: &Config, topic: &Topic) -> Self {
        Self {
            topic: config.names.delay(topic).name,
            group: config.names.relay_group(topic),
            commit_metadata: names::RELAY_COMMIT_METADATA,
        }
    }

    /// An offset for each of these partitions, in the form that the client takes.
    pub(crate) fn offset_list(
        &self,
        offsets: impl IntoIterator<Item = (i32, Offset)>,
    ) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            let mut entry = list.add_partition(&self.topic, partition);
            entry.set_offset(offset)?;
            entry.set_metadata(self.commit_metadata);
        }
        Ok(list)
    }

    /// The same for offsets that are plain numbers.
    pub(crate) fn position_list(&self, positions: &[(i32, u64)]) -> KafkaResult<TopicPartitionList> {
        self.offset_list(positions.iter().map(|&(partition, at)| (partition, Offset::Offset(at as i64))))
    }
}

/// A random `group.instance.id`.
///
/// After a long outage a client joins its group as a new member. By this id the broker knows that it replaces the old
/// one, whose session it would otherwise wait out.
pub(crate) fn new_instance_id() -> String {
    format!("anymq-{:032x}", fastrand::u128(..))
}

pub(crate) struct GroupClient<'a, C: ConsumerContext> {
    pub(crate) config: &'a Config,
    pub(crate) names: TopicGroup,
    pub(crate) consumer: Arc<BaseConsumer<C>>,
    pub(crate) secrets: Secrets,
}

impl<'a> GroupClient<'a, LogOnly> {
    /// A client that only asks about a group, and never joins it.
    pub(crate) fn for_queries(config: &'a Config, names: TopicGroup) -> Result<Self> {
        Self::new(config, names, &new_instance_id(), &[], LogOnly)
    }

    /// The same, but its partitions end behind open transactions too. Java's consumers read and commit that far.
    pub(crate) fn for_counting(config: &'a Config, names: TopicGroup) -> Result<Self> {
        Self::new(config, names, &new_instance_id(), &[("isolation.level", "read_uncommitted")], LogOnly)
    }
}

impl<'a, C: ConsumerContext> GroupClient<'a, C> {
    /// The client unparks the calling thread whenever it has something to poll.
    pub(crate) fn new(
        config: &'a Config,
        names: TopicGroup,
        instance_id: &str,
        tuning: &[(&str, &str)],
        context: C,
    ) -> Result<Self> {
        threads::check_room_for_client()?;
        let secrets = config.login.read()?;
        let settings =
            config.consumer(&names.group, &[tuning, &[("group.instance.id", instance_id)]].concat());
        let mut consumer: BaseConsumer<C> =
            secrets.add_to(settings).create_with_context(context).map_err(|error| config.explain(error))?;
        secrets.hand_to(consumer.client())?;
        let owner = thread::current();
        consumer.set_nonempty_callback(move || owner.unpark());
        Ok(Self { config, names, consumer: Arc::new(consumer), secrets })
    }

    pub(crate) fn explain<T>(&self, outcome: KafkaResult<T>) -> Result<T> {
        outcome.map_err(|error| match error.rdkafka_error_code() {
            Some(code) => self.explain_code(code),
            None => self.config.explain(error),
        })
    }

    pub(crate) fn explain_code(&self, code: Code) -> Error {
        match code {
            code @ Code::GroupAuthorizationFailed => {
                self.config.denied("Read", "group", &self.names.group).with_broker_code(code as i32)
            }
            _ => self.config.explain_for_topic(code, "Read", &self.names.topic),
        }
    }

    /// The group's commits in these partitions. Call it before the client reads, since it drops the client's events.
    ///
    /// If the user may not see the group, librdkafka goes on looking for its coordinator, and tells of the refusal only in
    /// an event. So this waits in steps, and looks at the events in between.
    pub(crate) fn commits(
        &self,
        partitions: &TopicPartitionList,
        wait: Duration,
    ) -> Result<TopicPartitionList> {
        let deadline = Instant::now() + wait;
        let mut step = Duration::from_millis(250);
        loop {
            let time_left = deadline.saturating_duration_since(Instant::now());
            match self.consumer.committed_offsets(partitions.clone(), step.min(time_left)) {
                Err(error) if error::code_of(&error) == Code::OperationTimedOut && step < time_left => {
                    step *= 2
                }
                outcome => return self.explain(outcome),
            }
            while let Some(Err(event)) = self.consumer.poll(Duration::from_millis(10)) {
                if error::code_of(&event) == Code::GroupAuthorizationFailed {
                    return Err(self.explain_code(Code::GroupAuthorizationFailed));
                }
            }
        }
    }

    /// Serves the client's events, and drops its records, for as long as `condition` holds.
    pub(crate) fn poll_while(&self, condition: impl Fn() -> bool) {
        let mut step = Duration::from_millis(1);
        while condition() {
            self.consumer.poll(step);
            step = (step + step / 4).min(Duration::from_millis(100));
        }
    }
}

impl<C: ConsumerContext> Drop for GroupClient<'_, C> {
    fn drop(&mut self) {
        // rdkafka's own drop does this too, but in steps of 100 ms.
        if self.consumer.close_queue().is_ok() {
            self.poll_while(|| !self.consumer.closed());
        }
    }
}

/// The callbacks of a client that reads no records.
pub(crate) struct LogOnly;

impl ClientContext for LogOnly {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        tracing::debug!(facility, "{text}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, "{reason}");
    }
}

impl ConsumerContext for LogOnly {}
