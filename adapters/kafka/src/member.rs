//! One consuming client. Everything here blocks.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    thread,
    time::{Duration, Instant},
};

use anymq_core::{Error, ErrorKind, GroupSpec, OffsetTracker, Result};
use parking_lot::Mutex;
use rdkafka::{
    Message, Offset, TopicPartitionList, bindings,
    consumer::{BaseConsumer, Consumer, base_consumer::PartitionQueue},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
};

use crate::{
    config::Config,
    delay::TIERS,
    error::is_gone,
    group,
    ledger::Ledger,
    rebalance::{Context, FUNNEL, Identity, absolute},
};

/// How long a rebalance waits for handlers to finish, so that their messages do not come again.
const REVOKE_GRACE: Duration = Duration::from_millis(500);

/// By group, the instance id of a member that was fenced, for the one that replaces it. A broker that wakes up can
/// serve a join that the client gave up long ago, and that phantom then has the id until someone else claims it.
#[derive(Default)]
pub(crate) struct Fenced(Mutex<HashMap<String, String>>);

impl Identity {
    pub(crate) fn of(config: &Config, spec: &GroupSpec) -> Self {
        let (topic, group) = (config.names.topic(spec.topic()).into(), config.names.group(spec));
        Self { topic, group, mark: group::mark(spec.ordered()), grace: REVOKE_GRACE }
    }
}

/// A consuming client of one topic. It wakes the thread that made it when there is something to poll.
pub(crate) struct Member<'a> {
    pub(crate) config: &'a Config,
    pub(crate) client: Arc<BaseConsumer<Context>>,
    instance: String,
    /// None for a client that does not join its group.
    fenced: Option<&'a Fenced>,
}

impl<'a> Member<'a> {
    /// A client that only asks about a group.
    pub(crate) fn of(config: &'a Config, spec: &GroupSpec) -> Result<Self> {
        Self::new(config, Identity::of(config, spec), &[], None)
    }

    pub(crate) fn new(
        config: &'a Config,
        identity: Identity,
        tuning: &[(&str, &str)],
        fenced: Option<&'a Fenced>,
    ) -> Result<Self> {
        // After a long outage the client joins as a new member. By this id the broker knows it for the old one, whose
        // session it would otherwise wait out.
        let inherited = fenced.and_then(|fenced| fenced.0.lock().remove(&identity.group));
        let instance = inherited.unwrap_or_else(|| format!("anymq-{:032x}", fastrand::u128(..)));
        let settings =
            config.consumer(&identity.group, &[tuning, &[("group.instance.id", &instance)]].concat());
        let mut client: BaseConsumer<_> =
            settings.create_with_context(Context::new(identity)).map_err(|error| config.explain(error))?;
        let owner = thread::current();
        client.set_nonempty_callback(move || owner.unpark());
        Ok(Self { config, client: Arc::new(client), instance, fenced })
    }

    /// Finds options that contradict each other, which librdkafka does only as it makes a client.
    pub(crate) fn check_settings(config: &Config) -> Result<()> {
        if !config.has_options() {
            return Ok(());
        }
        let identity =
            Identity { topic: String::new(), group: "anymq..check".into(), mark: "", grace: Duration::ZERO };
        Member::new(config, identity, &[], None).map(drop)
    }

    fn context(&self) -> &Context {
        self.client.context()
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.context().identity
    }

    pub(crate) fn ledger(&self) -> &Arc<Ledger> {
        &self.context().ledger
    }

    pub(crate) fn explain<T>(&self, outcome: KafkaResult<T>) -> Result<T> {
        outcome.map_err(|error| self.config.explain(error))
    }

    /// These partitions of the topic, in the form that the client takes.
    pub(crate) fn list(
        &self,
        offsets: impl IntoIterator<Item = (i32, Offset)>,
    ) -> Result<TopicPartitionList> {
        self.explain(self.context().list(offsets))
    }

    /// Where each partition that is ours stands.
    pub(crate) fn positions(&self) -> Result<TopicPartitionList> {
        self.list(absolute(&self.ledger().book().tracker.positions()))
    }

    /// Has one partition's records go to a queue of their own, which calls `wake` when it stops being empty.
    pub(crate) fn split(
        &self,
        partition: i32,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<PartitionQueue<Context>> {
        let mut queue =
            self.client.split_partition_queue(&self.identity().topic, partition).ok_or_else(no_queue)?;
        queue.set_nonempty_callback(wake);
        Ok(queue)
    }

    /// The same for all partitions together. Polling that queue runs no callback, and so never blocks.
    pub(crate) fn funnel(&self, wake: impl Fn() + Send + Sync + 'static) -> Result<PartitionQueue<Context>> {
        self.context().has_funnel.store(true, Ordering::Relaxed);
        self.split(FUNNEL, wake)
    }

    /// Joins the group, and takes the partitions that it deals out.
    pub(crate) fn join(&self) -> Result<()> {
        self.explain(self.client.subscribe(&[&self.identity().topic]))
    }

    pub(crate) fn has_joined(&self) -> bool {
        self.context().has_joined.load(Ordering::Relaxed)
    }

    /// Reads partitions from these offsets, without joining the group.
    pub(crate) fn assign(&self, starts: &[(i32, u64)]) -> Result<()> {
        starts.iter().for_each(|&(partition, _)| self.context().take(&self.client, partition));
        self.explain(self.client.assign(&self.list(absolute(starts))?))
    }

    /// Serves one rebalance, error or other event, and says whether there was one.
    pub(crate) fn poll(&self) -> Result<bool> {
        match self.client.poll(Duration::ZERO) {
            // A delay topic may have more partitions than tiers.
            Some(Ok(record))
                if !self.context().has_funnel.load(Ordering::Relaxed)
                    && record.partition() as usize >= TIERS.len() =>
            {
                Ok(true)
            }
            // The next commit would skip it.
            Some(Ok(_)) => Err(no_queue()),
            Some(Err(error)) => self.bear(&error).map(|()| true),
            None => Ok(self.context().served.swap(false, Ordering::Relaxed)),
        }
    }

    /// Passes over the errors that the client mends by itself, a lost connection among them.
    pub(crate) fn bear(&self, error: &KafkaError) -> Result<()> {
        let code = error.rdkafka_error_code().unwrap_or(Code::Fail);
        let is_fatal = matches!(error, KafkaError::MessageConsumptionFatal(_));
        let error =
            self.config.explain_code(code).context(format_args!("reading '{}'", self.identity().topic));
        if let Some(fenced) = self.fenced.filter(|_| code == Code::FencedInstanceId) {
            fenced.0.lock().insert(self.identity().group.clone(), self.instance.clone());
        }
        // A login also fails when the broker goes down in the middle of it.
        let is_login = matches!(code, Code::Authentication | Code::SSL);
        if is_fatal || is_gone(code) || !(is_login || error.is_temporary()) {
            return Err(error);
        }
        if error.kind() == ErrorKind::Auth || matches!(code, Code::BadMessage | Code::BadCompression) {
            tracing::warn!("{error}");
        }
        Ok(())
    }

    /// Gets every position that has moved to the broker.
    pub(crate) fn commit(&self) -> Result<()> {
        self.explain(self.context().commit(&self.client))
    }
}

fn no_queue() -> Error {
    Error::new(ErrorKind::Unavailable, "the Kafka client has no queue for a partition")
}

impl Member<'_> {
    /// A member with an instance id leaves its group when it unsubscribes, but not when it closes. One that did not
    /// leave would hold up the others until its session ends.
    fn leave(&self) {
        let deadline = Instant::now() + self.config.timeout;
        // Leaving takes the member id, which a join that is under way has yet to bring.
        self.poll_while(|| !self.has_member_id() && Instant::now() < deadline);
        self.client.unsubscribe();
        self.poll_while(|| self.has_member_id() && Instant::now() < deadline);
    }

    #[allow(unsafe_code, reason = "rdkafka has no accessor for the member id")]
    fn has_member_id(&self) -> bool {
        let client = self.client.client().native_ptr();
        // SAFETY: the client is alive. The id is null or a C string, which is ours to free.
        unsafe {
            let id = bindings::rd_kafka_memberid(client);
            let has_id = !id.is_null() && *id != 0;
            bindings::rd_kafka_mem_free(client, id.cast());
            has_id
        }
    }

    fn poll_while(&self, condition: impl Fn() -> bool) {
        let mut step = Duration::from_millis(1);
        while condition() {
            self.client.poll(step);
            step = (step + step / 4).min(Duration::from_millis(100));
        }
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        self.ledger().close();
        self.ledger().book().tracker = OffsetTracker::default();
        let can_leave = self.client.client().fatal_error().is_none();
        if can_leave && self.client.subscription().is_ok_and(|topics| topics.count() > 0) {
            self.leave();
        }
        // rdkafka's own drop does this too, but in steps of 100 ms.
        if self.client.close_queue().is_ok() {
            self.poll_while(|| !self.client.closed());
        }
    }
}
