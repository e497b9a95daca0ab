//! One producing client. It also answers questions about topics, and those calls block.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anymq_core::Result;
use rdkafka::{ClientConfig, client::Client, error::RDKafkaErrorCode as Code, metadata::Metadata};

use super::{
    pending_batch::RecordRef,
    producer_context::{Context, Health, KnownTopics, Partitions},
};
use crate::{
    config::{Config, Secrets},
    error,
    protocol::{
        events::EventThread,
        ffi::{TopicDescription, TopicQuestion},
        producing::ProducingClient,
        record::Record,
        threads,
    },
};

/// librdkafka never forgets a topic, so a client that has looked up this many inboxes is replaced.
const MAX_INBOXES: usize = 1000;

pub(crate) struct Producer {
    producing: ProducingClient<RecordRef>,
    _events: EventThread,
    context: Arc<Context>,
    inboxes: AtomicUsize,
    secrets: Secrets,
    has_old_secrets: AtomicBool,
}

impl Producer {
    pub(super) fn new(config: &Config, settings: ClientConfig) -> Result<Self> {
        threads::check_room_for_client()?;
        let secrets = config.login.read()?;
        let context = Arc::new(Context { login: config.login.clone(), ..Context::default() });
        let producing =
            ProducingClient::new(secrets.add_to(settings)).map_err(|error| config.explain(error))?;
        secrets.hand_to(producing.client())?;
        Ok(Self {
            _events: EventThread::start(producing.client().clone(), context.clone())?,
            producing,
            context,
            inboxes: AtomicUsize::new(0),
            secrets,
            has_old_secrets: AtomicBool::new(false),
        })
    }

    pub(crate) fn topics(&self) -> &KnownTopics {
        &self.context.topics
    }

    pub(super) fn needs_replacing(&self) -> bool {
        self.inboxes.load(Ordering::Relaxed) >= MAX_INBOXES
            || self.has_old_secrets.load(Ordering::Relaxed)
            || self.client().fatal_error().is_some()
    }

    pub(super) fn may_write_nowhere(&self) -> bool {
        matches!(self.client().fatal_error(), Some((Code::ClusterAuthorizationFailed, _)))
    }

    /// Whether the broker has refused secrets that have been replaced since. This blocks.
    pub(super) fn check_for_rotation(&self, config: &Config) -> bool {
        let was_refused = self.context.health.lock().refusal.is_some();
        let has_old_secrets = was_refused && config.login.has_changed_since(&self.secrets);
        self.has_old_secrets.fetch_or(has_old_secrets, Ordering::Relaxed) || has_old_secrets
    }

    /// For questions that any client can ask.
    pub(crate) fn client(&self) -> &Client {
        self.producing.client()
    }

    pub(crate) fn count_inbox(&self) {
        self.inboxes.fetch_add(1, Ordering::Relaxed);
    }

    /// Queues a record without blocking. After an error, nothing of it was sent.
    pub(crate) fn enqueue(&self, record: Record<'_, RecordRef>) -> Result<(), Code> {
        self.producing.enqueue(record)
    }

    pub(super) fn flush(&self, timeout: Duration) {
        self.producing.flush(timeout);
    }

    /// Waits, on first meeting a topic, until every partition's leader serves it.
    ///
    /// The broker lists a new topic before that. A leader that refused our first batch could then take the second, and
    /// a key's messages would change places. A partition that stays down does not keep the others from being used.
    pub(crate) fn await_leaders(&self, config: &Config, topic: &str, partitions: &Partitions) {
        if self.topics().last_partitions(topic) == Some(partitions.count) {
            return;
        }
        let mut waiting = &partitions.led[..];
        _ = threads::retry(config.timeout, |time_left| {
            while let Some((&next, later)) = waiting.split_first() {
                let answer = self.client().fetch_watermarks(topic, next, time_left);
                answer.map_err(|error| config.explain(error))?;
                waiting = later;
            }
            Ok(())
        });
    }

    /// A topic's partitions, if it exists. This also brings the client up to date on it.
    pub(crate) fn look_up(&self, config: &Config, topic: &str) -> Result<Option<Partitions>> {
        threads::retry(config.timeout, |_| match self.metadata(config, Some(topic)) {
            Ok(metadata) => read_partitions(config, &metadata).map(Ok),
            // `metadata` has waited for the broker already, so its error is passed through without another try.
            Err(unreachable) => Ok(Err(unreachable)),
        })?
    }

    /// `None` if the topic is missing, or no answer has come within `wait`.
    pub(crate) fn describe(&self, topic: &str, wait: Duration) -> Option<TopicDescription> {
        TopicQuestion::ask(self.client(), topic)?.answer(wait)?
    }

    /// Asks the broker about one topic or all.
    ///
    /// librdkafka waits out the whole timeout when it cannot connect or log in, so this asks in growing steps, and
    /// looks between them at what the client has reported.
    pub(crate) fn metadata(&self, config: &Config, topic: Option<&str>) -> Result<Metadata> {
        let deadline = Instant::now() + config.timeout;
        let mut step = Duration::from_millis(if topic.is_some() { 200 } else { 2000 });
        loop {
            let time_left = deadline.saturating_duration_since(Instant::now());
            if let Ok(metadata) = self.client().fetch_metadata(topic, step.min(time_left)) {
                *self.context.health.lock() = Health::default();
                return Ok(metadata);
            }
            if self.check_for_rotation(config) {
                return Err(config.unreachable("the secrets have changed"));
            }
            let health = self.context.health.lock().clone();
            let stays_down = health.all_brokers_down && step >= Duration::from_millis(800);
            let gives_up = stays_down || Instant::now() >= deadline;
            if let Some(refusal) = health.refusal.filter(|_| gives_up || !config.has_logged_in) {
                return Err(config.refused(refusal));
            }
            if gives_up {
                return Err(
                    config.unreachable(health.last_problem.as_deref().unwrap_or("it does not answer"))
                );
            }
            step = (step * 2).min(config.timeout);
        }
    }
}

/// Reads the answer about one topic. `None` means that it does not exist.
fn read_partitions(config: &Config, metadata: &Metadata) -> Result<Option<Partitions>> {
    let Some(topic) = metadata.topics().first() else { return Ok(None) };
    match topic.error().map(Code::from) {
        Some(code) if error::is_gone(code) => Ok(None),
        Some(code) => {
            Err(config.explain_for_topic(code, "Describe (a part of Read and of Write)", topic.name()))
        }
        None if topic.partitions().is_empty() => Err(config.explain_code(Code::LeaderNotAvailable)),
        None => {
            let all = topic.partitions();
            Ok(Some(Partitions {
                count: all.len() as i32,
                led: all
                    .iter()
                    .filter(|partition| partition.leader() >= 0)
                    .map(|partition| partition.id())
                    .collect(),
                replicas: all.iter().map(|partition| partition.replicas().len()).min().unwrap_or(0),
            }))
        }
    }
}
