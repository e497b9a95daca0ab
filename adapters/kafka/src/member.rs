//! One consuming client, and the positions that it commits. Everything here but [`Ledger`] blocks.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anymq_core::{ErrorKind, GroupSpec, OffsetTracker, Result, Token};
use parking_lot::{Condvar, Mutex};
use rdkafka::{
    ClientContext, Message, Offset, TopicPartitionList, bindings,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    message::BorrowedMessage,
};

use crate::{config::Config, error::is_gone, group};

/// The least time between two commits while acks keep coming.
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);

/// How long a rebalance waits for handlers to finish, so that their messages do not come again.
const REVOKE_GRACE: Duration = Duration::from_millis(500);

/// Which messages were handed out and which are finished.
#[derive(Default)]
pub(crate) struct Ledger {
    book: Mutex<Book>,
    changed: Condvar,
}

#[derive(Default)]
struct Book {
    tracker: OffsetTracker<i32>,
    has_new_acks: bool,
    is_closed: bool,
}

impl Ledger {
    pub(crate) fn ack(&self, token: &Token) {
        let mut book = self.book.lock();
        book.tracker.ack(token);
        if !std::mem::replace(&mut book.has_new_acks, true) {
            self.changed.notify_all();
        }
    }

    /// The token for a record, unless its partition is not ours.
    pub(crate) fn deliver(&self, record: &BorrowedMessage<'_>) -> Option<Token> {
        let (partition, offset) = (record.partition(), record.offset() as u64);
        let tracker = &mut self.book.lock().tracker;
        tracker.deliver(&partition, offset).or_else(|| {
            // An offset comes twice only when the log was cut or made anew, so this is another message.
            tracker.revoke(&partition)?;
            tracker.assign(partition);
            tracker.deliver(&partition, offset)
        })
    }

    /// Ends every [`rest`](Self::rest), now and later.
    pub(crate) fn close(&self) {
        self.book.lock().is_closed = true;
        self.changed.notify_all();
    }

    /// Sleeps, and says whether the ledger is still open.
    pub(crate) fn rest(&self, duration: Duration) -> bool {
        let mut book = self.book.lock();
        self.changed.wait_while_for(&mut book, |book| !book.is_closed, duration);
        !book.is_closed
    }

    fn await_acks(&self) -> bool {
        let mut book = self.book.lock();
        self.changed.wait_while(&mut book, |book| !book.has_new_acks && !book.is_closed);
        book.has_new_acks = false;
        !book.is_closed
    }
}

/// Who a client is on the broker.
pub(crate) struct Identity {
    pub(crate) topic: String,
    pub(crate) group: String,
    /// What every commit carries as its metadata.
    pub(crate) mark: &'static str,
    pub(crate) grace: Duration,
}

pub(crate) struct Context {
    identity: Identity,
    ledger: Arc<Ledger>,
    /// Held from reading the positions until the broker has them, so that no commit overtakes another.
    committing: Mutex<()>,
    paused: Mutex<Option<TopicPartitionList>>,
    has_joined: AtomicBool,
    /// `poll` gives `None` both for an empty queue and after it ran a callback. This tells them apart.
    served: AtomicBool,
}

impl Context {
    fn list(&self, offsets: impl IntoIterator<Item = (i32, Offset)>) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            let mut entry = list.add_partition(&self.identity.topic, partition);
            entry.set_offset(offset)?;
            entry.set_metadata(self.identity.mark);
        }
        Ok(list)
    }

    fn commit(&self, client: &BaseConsumer<Self>) -> KafkaResult<()> {
        let _turn = self.committing.lock();
        let positions = self.ledger.book.lock().tracker.uncommitted();
        if positions.is_empty() {
            return Ok(());
        }
        if client.assignment_lost() {
            return Err(KafkaError::ConsumerCommit(Code::AssignmentLost));
        }
        client.commit(&self.list(absolute(&positions))?, CommitMode::Sync)?;
        let tracker = &mut self.ledger.book.lock().tracker;
        positions.iter().for_each(|(partition, position)| tracker.mark_committed(partition, *position));
        Ok(())
    }

    fn resume(&self, client: &BaseConsumer<Self>) -> KafkaResult<()> {
        self.paused.lock().take().map_or(Ok(()), |paused| client.resume(&paused))
    }

    fn give_up(&self, client: &BaseConsumer<Self>, partitions: &TopicPartitionList) {
        let is_idle = || {
            let book = self.ledger.book.lock();
            book.is_closed || book.tracker.unacked() == 0
        };
        let deadline = Instant::now() + self.identity.grace;
        while !is_idle() && !client.assignment_lost() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
        if let Err(error) = self.commit(client) {
            let group = &self.identity.group;
            tracing::warn!(%error, group, "could not commit before a rebalance; some messages will come again");
        }
        let _turn = self.committing.lock();
        let tracker = &mut self.ledger.book.lock().tracker;
        partitions.elements().iter().for_each(|entry| _ = tracker.revoke(&entry.partition()));
    }
}

fn absolute(positions: &[(i32, u64)]) -> impl Iterator<Item = (i32, Offset)> {
    positions.iter().map(|&(partition, position)| (partition, Offset::Offset(position as i64)))
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        self.served.store(true, Ordering::Relaxed);
        tracing::debug!(facility, "{text}");
    }

    fn stats_raw(&self, _: &[u8]) {
        self.served.store(true, Ordering::Relaxed);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, "{reason}");
    }
}

impl ConsumerContext for Context {
    fn pre_rebalance(&self, client: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.served.store(true, Ordering::Relaxed);
        // A pause outlasts the assignment, so a partition that came back would stay silent.
        _ = self.resume(client);
        match rebalance {
            Rebalance::Assign(partitions) => {
                let tracker = &mut self.ledger.book.lock().tracker;
                partitions.elements().iter().for_each(|entry| tracker.assign(entry.partition()));
                self.has_joined.store(true, Ordering::Relaxed);
            }
            Rebalance::Revoke(partitions) => self.give_up(client, partitions),
            Rebalance::Error(_) => {}
        }
    }

    fn commit_callback(&self, _: KafkaResult<()>, _: &TopicPartitionList) {
        self.served.store(true, Ordering::Relaxed);
    }
}

/// What one poll brought.
pub(crate) enum Event<'a> {
    Record(BorrowedMessage<'a>),
    EndOfPartition(i32),
    /// Something that was dealt with. There may be more.
    Other,
    Nothing,
}

/// A consuming client of one topic. It wakes the thread that made it when there is something to poll.
pub(crate) struct Member<'a> {
    pub(crate) config: &'a Config,
    pub(crate) client: Arc<BaseConsumer<Context>>,
    instance: String,
}

impl<'a> Member<'a> {
    pub(crate) fn of(config: &'a Config, spec: &GroupSpec, tuning: &[(&str, &str)]) -> Result<Self> {
        let (topic, group) = (config.names.topic(spec.topic()).into(), config.names.group(spec));
        Self::new(
            config,
            Identity { topic, group, mark: group::mark(spec.ordered()), grace: REVOKE_GRACE },
            tuning,
        )
    }

    pub(crate) fn new(config: &'a Config, identity: Identity, tuning: &[(&str, &str)]) -> Result<Self> {
        // After a long outage the client joins as a new member. By this id the broker knows it for the old one, whose
        // session it would otherwise wait out.
        let heir = config.fenced.lock().remove(&identity.group);
        let instance = heir.unwrap_or_else(|| format!("anymq-{:032x}", fastrand::u128(..)));
        let settings =
            config.consumer(&identity.group, &[tuning, &[("group.instance.id", &instance)]].concat());
        let context = Context {
            identity,
            ledger: Arc::default(),
            committing: Mutex::default(),
            paused: Mutex::default(),
            has_joined: false.into(),
            served: false.into(),
        };
        let mut client: BaseConsumer<_> =
            settings.create_with_context(context).map_err(|error| config.explain(error))?;
        let owner = thread::current();
        client.set_nonempty_callback(move || owner.unpark());
        Ok(Self { config, client: Arc::new(client), instance })
    }

    /// Finds options that contradict each other, which librdkafka does only as it makes a client.
    pub(crate) fn check_settings(config: &Config) -> Result<()> {
        if !config.has_options() {
            return Ok(());
        }
        let identity =
            Identity { topic: String::new(), group: "anymq..check".into(), mark: "", grace: Duration::ZERO };
        Member::new(config, identity, &[]).map(drop)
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
        self.list(absolute(&self.ledger().book.lock().tracker.positions()))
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
        starts.iter().for_each(|&(partition, _)| self.ledger().book.lock().tracker.assign(partition));
        self.explain(self.client.assign(&self.list(absolute(starts))?))
    }

    pub(crate) fn pause(&self) -> Result<()> {
        let mut paused = self.context().paused.lock();
        if paused.is_none() {
            self.explain(self.client.pause(paused.insert(self.explain(self.client.assignment())?)))?;
        }
        Ok(())
    }

    pub(crate) fn resume(&self) -> Result<()> {
        self.explain(self.context().resume(&self.client))
    }

    pub(crate) fn poll(&self) -> Result<Event<'_>> {
        match self.client.poll(Duration::ZERO) {
            Some(outcome) => self.event(outcome),
            None if self.context().served.swap(false, Ordering::Relaxed) => Ok(Event::Other),
            None => Ok(Event::Nothing),
        }
    }

    /// Passes over the errors that the client mends by itself, a lost connection among them.
    pub(crate) fn event<'r>(&self, outcome: KafkaResult<BorrowedMessage<'r>>) -> Result<Event<'r>> {
        let (code, is_fatal) = match outcome {
            Ok(record) => return Ok(Event::Record(record)),
            Err(KafkaError::PartitionEOF(partition)) => return Ok(Event::EndOfPartition(partition)),
            Err(error) => (
                error.rdkafka_error_code().unwrap_or(Code::Fail),
                matches!(error, KafkaError::MessageConsumptionFatal(_)),
            ),
        };
        let error =
            self.config.explain_code(code).context(format_args!("reading '{}'", self.identity().topic));
        if code == Code::FencedInstanceId {
            self.config.fenced.lock().insert(self.identity().group.clone(), self.instance.clone());
        }
        // A login also fails when the broker goes down in the middle of it.
        let is_login = matches!(code, Code::Authentication | Code::SSL);
        if is_fatal || is_gone(code) || !(is_login || error.is_temporary()) {
            return Err(error);
        }
        if error.kind() == ErrorKind::Auth || matches!(code, Code::BadMessage | Code::BadCompression) {
            tracing::warn!("{error}");
        }
        Ok(Event::Other)
    }

    /// Gets every position that has moved to the broker.
    pub(crate) fn commit(&self) -> Result<()> {
        self.explain(self.context().commit(&self.client))
    }

    /// Commits whenever there are acks, until the ledger is closed.
    pub(crate) fn keep_committing(&self) {
        let ledger = self.ledger();
        while ledger.await_acks() {
            if let Err(error) = self.commit() {
                tracing::debug!(%error, "a commit failed and will be repeated");
                ledger.book.lock().has_new_acks = true;
            }
            ledger.rest(COMMIT_INTERVAL);
        }
    }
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
        self.ledger().book.lock().tracker = OffsetTracker::default();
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
