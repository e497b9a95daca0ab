//! One producing client, with what it knows of the broker's topics and health.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anymq_core::{Result, adapter::RoundRobin};
use parking_lot::{Mutex, RwLock};
use rdkafka::{
    ClientConfig, ClientContext, Message,
    config::RDKafkaLogLevel,
    error::{KafkaError, RDKafkaErrorCode as Code},
    metadata::Metadata,
    producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer},
};
use tokio::sync::oneshot;

use crate::{config::Config, error::is_gone, threads};

/// How long a count of partitions is trusted.
const FRESH_FOR: Duration = Duration::from_secs(60);

/// librdkafka never forgets a topic, so a client that has looked up this many inboxes is replaced.
const MAX_INBOXES: usize = 1000;

/// The place in its batch of each message that failed, and why.
pub(crate) type Failures = Vec<(usize, Code)>;

/// A batch on its way. Each record holds a reference, and the last to let go reports.
pub(crate) struct Flight {
    failures: Mutex<Failures>,
    landed: Option<oneshot::Sender<Failures>>,
}

impl Flight {
    pub(crate) fn new() -> (Arc<Self>, oneshot::Receiver<Failures>) {
        let (landed, report) = oneshot::channel();
        (Arc::new(Self { failures: Mutex::default(), landed: Some(landed) }), report)
    }

    pub(crate) fn fail(&self, index: usize, code: Code) {
        self.failures.lock().push((index, code));
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        _ = self.landed.take().map(|landed| landed.send(std::mem::take(self.failures.get_mut())));
    }
}

/// A record's batch, and its place in it.
pub(crate) type Ticket = Box<(Arc<Flight>, usize)>;

/// A topic that was seen to exist.
pub(crate) struct Known {
    partitions: i32,
    turns: RoundRobin,
    seen: Instant,
}

impl Known {
    /// For messages without a key. librdkafka would put a whole batch on one partition, and so on one member.
    pub(crate) fn deal(&self, load: usize) -> impl Iterator<Item = i32> {
        self.turns.assign(self.partitions as usize, load).map(|partition| partition as i32)
    }
}

/// What the client reported since the broker last answered.
#[derive(Clone, Default)]
struct Trouble {
    refusal: Option<String>,
    reason: Option<String>,
    all_down: bool,
}

#[derive(Default)]
struct Context {
    known: RwLock<HashMap<String, Arc<Known>>>,
    trouble: Mutex<Trouble>,
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        tracing::debug!(facility, "{text}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, "{reason}");
        let mut trouble = self.trouble.lock();
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => {
                trouble.all_down = true;
                // A queued record cannot be withdrawn. This holds publishes back until a look-up succeeds.
                self.known.write().clear();
            }
            // A connection that is lost in mid-login has the same code, with a local error as its reason.
            Some(Code::Authentication | Code::SSL) if !reason.contains("Local: ") => {
                trouble.refusal = Some(reason.into());
            }
            // Under TLS 1.3 the broker rejects a client's certificate only after the handshake.
            _ if reason.contains("SSL alert number") => trouble.refusal = Some(reason.into()),
            _ => trouble.reason = Some(reason.into()),
        }
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = Ticket;

    fn delivery(&self, outcome: &DeliveryResult<'_>, ticket: Ticket) {
        match outcome {
            Ok(record) if record.offset() >= 0 => {}
            // Without an offset, librdkafka has only inferred the success from that of a later batch. That is wrong
            // when the broker refused a producer's very first batch, since it then takes any sequence number.
            Ok(_) => ticket.0.fail(ticket.1, Code::NoOffset),
            Err((error, _)) => ticket.0.fail(ticket.1, error.rdkafka_error_code().unwrap_or(Code::Fail)),
        }
    }
}

pub(crate) struct Producer {
    client: ThreadedProducer<Context>,
    inboxes: AtomicUsize,
}

impl Producer {
    pub(crate) fn new(config: &Config, settings: &ClientConfig) -> Result<Self> {
        let client = settings.create_with_context(Context::default());
        Ok(Self { client: client.map_err(|error| config.explain(error))?, inboxes: AtomicUsize::new(0) })
    }

    fn context(&self) -> &Context {
        self.client.client().context()
    }

    /// Whether a new client must take this one's place.
    pub(crate) fn is_spent(&self) -> bool {
        self.inboxes.load(Ordering::Relaxed) >= MAX_INBOXES || self.client.client().fatal_error().is_some()
    }

    pub(crate) fn count_inbox(&self) {
        self.inboxes.fetch_add(1, Ordering::Relaxed);
    }

    /// Queues a record without blocking.
    pub(crate) fn enqueue(&self, record: BaseRecord<'_, str, [u8], Ticket>) -> Result<(), Code> {
        self.client.send(record).map_err(|(error, _)| error.rdkafka_error_code().unwrap_or(Code::Fail))
    }

    pub(crate) fn flush(&self, patience: Duration) {
        _ = self.client.flush(patience);
    }

    pub(crate) fn known(&self, topic: &str) -> Option<Arc<Known>> {
        self.context().known.read().get(topic).filter(|known| known.seen.elapsed() < FRESH_FOR).cloned()
    }

    /// Waits, on first meeting a topic, until every partition's leader serves it.
    ///
    /// A new topic is listed before that. A leader that refused our first batch could then take the second, and a
    /// key's messages would change places. A partition that stays down does not keep the others from being used.
    pub(crate) fn await_leaders(&self, config: &Config, topic: &str, partitions: i32) {
        if self.context().known.read().get(topic).is_some_and(|known| known.partitions == partitions) {
            return;
        }
        let mut next = 0;
        _ = threads::retry(config.timeout, |left| {
            while next < partitions {
                let answer = self.client.client().fetch_watermarks(topic, next, left);
                answer.map_err(|error| config.explain(error))?;
                next += 1;
            }
            Ok(())
        });
    }

    pub(crate) fn remember(&self, topic: &str, partitions: i32) -> Arc<Known> {
        let known = Arc::new(Known { partitions, turns: RoundRobin::default(), seen: Instant::now() });
        self.context().known.write().insert(topic.into(), known.clone());
        known
    }

    pub(crate) fn forget(&self, topic: &str) {
        self.context().known.write().remove(topic);
    }

    /// How many partitions a topic has, if it exists. This also brings the client up to date on it.
    pub(crate) fn look_up(&self, config: &Config, topic: &str) -> Result<Option<i32>> {
        let mut unreachable = None;
        let found = threads::retry(config.timeout, |_| {
            let Ok(metadata) = self.metadata(config, Some(topic)).map_err(|error| unreachable = Some(error))
            else {
                return Ok(None);
            };
            let Some(found) = metadata.topics().first() else { return Ok(None) };
            match (found.error().map(Code::from), found.partitions().len()) {
                (Some(code), _) if is_gone(code) => Ok(None),
                (Some(code), _) => Err(config.explain_code(code)),
                (None, 0) => Err(config.explain_code(Code::LeaderNotAvailable)),
                (None, count) => Ok(Some(count as i32)),
            }
        });
        unreachable.map_or(found, Err)
    }

    /// Asks the broker about one topic or all.
    ///
    /// librdkafka waits out the whole timeout when it cannot connect or log in, so this asks in growing steps, and
    /// looks between them at what the client has reported.
    pub(crate) fn metadata(&self, config: &Config, topic: Option<&str>) -> Result<Metadata> {
        let deadline = Instant::now() + config.timeout;
        let mut step = Duration::from_millis(if topic.is_some() { 200 } else { 2000 });
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            if let Ok(metadata) = self.client.client().fetch_metadata(topic, step.min(left)) {
                *self.context().trouble.lock() = Trouble::default();
                return Ok(metadata);
            }
            let trouble = self.context().trouble.lock().clone();
            if let Some(refusal) = trouble.refusal {
                return Err(config.refused(refusal));
            }
            if Instant::now() >= deadline || (trouble.all_down && step >= Duration::from_millis(800)) {
                return Err(config.unreachable(trouble.reason.as_deref().unwrap_or("it does not answer")));
            }
            step = (step * 2).min(config.timeout);
        }
    }
}
