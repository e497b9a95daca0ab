//! Publishers, consumers, a server and callers on one `Mq`, which lives through every fault.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use anymq::{MessageQueueFactory, Mq, Request, Server, Subscription};
use anymq_core::now_ms;
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    client::{CALLS, Client},
    history::{History, Verdict},
    journal::Reader,
    member::{FIRST_PROBE_KEY, Member, SLOW_KEY},
    names::{Group, Id},
    wait::{PATIENCE, until, within},
};

const PUBLISHERS: u32 = 4;
const KEYS_EACH: u32 = 16;

/// Enough keys to reach every partition.
pub(super) const PROBE_KEYS: Range<u32> = FIRST_PROBE_KEY..FIRST_PROBE_KEY + 32;

/// The load, and its record.
#[derive(Debug)]
pub struct Workload {
    factory: MessageQueueFactory,
    client: Arc<Client>,
    resident: Member,
    visitors: AtomicU32,
    ordered: Subscription,
    /// None while the resident stays out of that group.
    unordered: Option<Subscription>,
    _server: Server,
    load: JoinSet<()>,
    running: watch::Sender<bool>,
    reader: Mutex<Reader>,
    _journal: NamedTempFile,
}

impl Workload {
    /// The pause that suits a single node.
    pub const USUAL_PAUSE: Duration = Duration::from_millis(100);

    /// Connects, and starts to publish up to `rate` messages and make ten calls a second. The seed picks the keys, the
    /// sizes of the batches and the messages that fail once.
    ///
    /// It pauses after each batch and between calls. A longer pause gives larger batches.
    pub async fn start(
        factory: MessageQueueFactory,
        config: String,
        seed: u64,
        rate: u32,
        pause: Duration,
    ) -> Self {
        let journal = NamedTempFile::with_prefix("anymq-journal-").expect("a temporary file");
        let resident =
            Member { config, number: 0, seed, journal: journal.path().into(), dies_of_poison: false };
        let mq = connect(&factory, &resident).await;
        let [ordered, unordered] = resident.join(&mq).await;
        let echo = async |request: Request<u64>| Ok(request.into_payload());
        let server = mq.serve(CALLS).on_invoke(echo).start().await.expect("a server can start");
        let client = Arc::new(Client::new(mq));

        let mut load = JoinSet::new();
        let running = watch::Sender::new(true);
        let mut random = fastrand::Rng::with_seed(seed);
        let mean_batch = (pause.as_secs_f64() * f64::from(rate / PUBLISHERS)).ceil() as u32;
        for publisher in 0..PUBLISHERS {
            let client = client.clone();
            let running = running.subscribe();
            let mut random = random.fork();
            load.spawn(async move {
                while *running.borrow() {
                    let size = random.u32(1..2 * mean_batch);
                    let keys = (0..size).map(|_| publisher * KEYS_EACH + random.u32(..KEYS_EACH));
                    client.publish(Vec::from_iter(keys), None).await;
                    sleep(pause).await;
                }
            });
        }
        load.spawn(keep_calling(client.clone(), running.subscribe(), pause));
        Self {
            factory,
            client,
            resident,
            visitors: AtomicU32::new(0),
            ordered,
            unordered: Some(unordered),
            _server: server,
            load,
            running,
            reader: Mutex::new(Reader::open(journal.path())),
            _journal: journal,
        }
    }

    /// The history, with all that the handlers have written.
    pub(super) fn history(&self) -> &History {
        let mut reader = self.reader.lock();
        std::iter::from_fn(|| reader.next()).for_each(|attempt| self.client.history.attempted(attempt));
        &self.client.history
    }

    /// Waits until this many publishes have been confirmed, for as long as there is progress.
    pub async fn reach(&self, confirmed: usize) {
        while self.history().confirmed() < confirmed {
            let before = self.history().confirmed();
            until("a confirmed publish", async || self.history().confirmed() > before).await;
        }
    }

    /// Starts the machinery that is made on first use and then stays, and must not be taken for a leak: that for a delay, for
    /// a burst, for lending slow work, and for a scheduled retry.
    pub(super) async fn warm_up(&self) {
        let mut sent = vec![self.publish_delayed(Duration::from_secs(3)).await];
        sent.extend(self.client.publish([FIRST_PROBE_KEY; 300], None).await);
        sent.extend(self.client.publish([SLOW_KEY; 24], None).await);
        until("the first messages", async || sent.iter().all(|&id| self.history().is_handled(id))).await;
        until("a scheduled retry", async || self.history().has_retried(Group::Unordered)).await;
        self.recovery().await;
    }

    /// Publishes a delayed message.
    pub async fn publish_delayed(&self, delay: Duration) -> Id {
        let mut confirmed = Vec::new();
        until("a delayed publish", async || {
            confirmed = self.client.publish([FIRST_PROBE_KEY], Some(delay)).await;
            !confirmed.is_empty()
        })
        .await;
        confirmed[0]
    }

    /// How long it takes from now until both groups have handled new messages from every partition, a new call has
    /// been answered, and the `Mq` says that it is healthy.
    pub(super) async fn recovery(&self) -> Duration {
        let began = Instant::now();
        let mut probes = Vec::new();
        until("a batch to be confirmed", async || {
            probes = self.client.publish(PROBE_KEYS, None).await;
            probes.len() == PROBE_KEYS.len()
        })
        .await;
        tracing::debug!(after = ?began.elapsed(), "recovery: a batch is confirmed");
        until("new messages to be handled", async || probes.iter().all(|&id| self.history().is_handled(id)))
            .await;
        tracing::debug!(after = ?began.elapsed(), "recovery: it is handled");
        until("a new call to be answered", async || self.history().answered_since(began)).await;
        tracing::debug!(after = ?began.elapsed(), "recovery: a call is answered");
        until("good health", async || self.is_healthy().await).await;
        began.elapsed()
    }

    pub(super) async fn is_healthy(&self) -> bool {
        self.client.mq.health().await.is_ok()
    }

    /// Describes one more member.
    pub(super) fn visitor(&self) -> Member {
        Member { number: 1 + self.visitors.fetch_add(1, Ordering::Relaxed), ..self.resident.clone() }
    }

    /// Has a member join in this process, with an `Mq` of its own.
    pub(super) async fn admit(&self, visitor: &Member) -> (Mq, [Subscription; 2]) {
        let mq = connect(&self.factory, visitor).await;
        let subscriptions = visitor.join(&mq).await;
        (mq, subscriptions)
    }

    /// Leaves the ordered group and joins it again. Where only the oldest member works, that gives a visitor its turn.
    pub(super) async fn rejoin(mut self) -> Self {
        assert_left(self.ordered.close().await);
        self.ordered = self.resident.subscribe(&self.client.mq, Group::Ordered).await;
        self
    }

    pub(super) async fn leave_unordered(&mut self) {
        let subscription = self.unordered.take().expect("it is a member");
        assert_left(subscription.close().await);
    }

    pub(super) async fn join_unordered(&mut self) {
        self.unordered = Some(self.resident.subscribe(&self.client.mq, Group::Unordered).await);
    }

    pub(super) fn client(&self) -> &Arc<Client> {
        &self.client
    }

    pub(super) fn mq(&self) -> &Mq {
        &self.client.mq
    }

    /// Waits until a member has a message of the ordered group in backoff.
    pub(super) async fn retrying(&self, member: &Member) {
        let since_ms = now_ms();
        until("a member to retry", async || {
            self.history().has_attempt(since_ms, |attempt| {
                (attempt.member, attempt.group, attempt.succeeded) == (member.number, Group::Ordered, false)
            })
        })
        .await;
    }

    /// Stops the load, gives the consumers `patience` to handle all that was confirmed, shuts down, and checks.
    pub async fn finish(mut self, patience: Duration) -> Verdict {
        self.running.send_replace(false);
        std::mem::take(&mut self.load).join_all().await;
        // What is still missing then is for the checker to report.
        within(patience, async || self.history().is_complete()).await;
        let shutdown = self.client.mq.shutdown().timeout(PATIENCE);
        if let Some(outcome) = self.history().timed("shutdown", PATIENCE, shutdown).await {
            assert_left(outcome);
        }
        self.history().check()
    }
}

/// Work that began on a connection which a fault has cut may end during the close, which then rightly reports its lost ack.
fn assert_left(outcome: anymq::Result<()>) {
    if let Err(error) = outcome {
        let has_missed_an_ack = error.to_string().ends_with("the connection to the broker was lost");
        assert!(has_missed_an_ack, "a member could not leave: {error}");
    }
}

async fn connect(factory: &MessageQueueFactory, member: &Member) -> Mq {
    let config = member.config.parse().expect("the configuration is valid");
    factory.create(&config).await.expect("the broker is up")
}

/// No call waits for the one before, so one that is lost in a fault does not add to the time to recover.
async fn keep_calling(client: Arc<Client>, running: watch::Receiver<bool>, pause: Duration) {
    let mut calls = JoinSet::new();
    for argument in (0..).take_while(|_| *running.borrow()) {
        calls.spawn(client.clone().call(argument));
        while let Some(ended) = calls.try_join_next() {
            ended.expect("a call does not panic");
        }
        sleep(pause).await;
    }
    calls.join_all().await;
}
