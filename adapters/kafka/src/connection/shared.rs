//! The clients and the state that all users of one `Mq` share.
//!
//! A client is made when it is first needed, and replaced when it is no longer fit for use. Making one blocks, so that
//! happens outside the lock; of two that are made at once, the first to be stored is kept.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anymq_core::{Result, adapter::CommitThrottle};
use futures::executor::block_on;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rdkafka::{
    admin::AdminClient, client::DefaultClientContext, config::RDKafkaLogLevel, error::KafkaResult,
    metadata::Metadata,
};

use super::{
    cluster::Cluster, fenced::FencedIds, producer::Producer, producer_context::Partitions, rules::KnownRules,
};
use crate::{
    config::{Config, Secrets},
    error,
    protocol::threads::{self, DropOnThread, Signal},
};

/// How long closing waits for a producer's queued records.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// How long closing waits in all.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// A client that may be dropped on any thread, the runtime's too.
pub(crate) type Shared<T> = Arc<DropOnThread<T>>;

type AdminRequests = AdminClient<DefaultClientContext>;

struct Admin {
    client: AdminRequests,
    secrets: Secrets,
}

/// The producers of a connection.
#[derive(Clone, Copy)]
pub(crate) enum ProducerKind {
    /// For what no other kind takes, and for questions about topics.
    Messages,
    /// Replies have their own, so that single ones do not wait behind bulk publishes.
    Replies,
    /// Under load. It waits briefly for more, and so makes fewer and larger requests.
    Bulk,
    /// For a message that is passed on, and may have fitted its topic only because its producer compressed it.
    Compressed,
    /// For topics that would refuse a batch of the usual size.
    SmallBatches,
    /// For questions about topics, once the user has turned out to have no right to write.
    Questions,
}

impl ProducerKind {
    const ALL: [Self; 6] =
        [Self::Messages, Self::Replies, Self::Bulk, Self::Compressed, Self::SmallBatches, Self::Questions];
}

#[derive(Default)]
struct Clients {
    admin: Option<Shared<Admin>>,
    producers: [Option<Shared<Producer>>; ProducerKind::ALL.len()],
}

pub(crate) struct Connection {
    pub(crate) config: Config,
    pub(crate) cluster: Cluster,
    /// The topics that were found to have one replica on a cluster. Each is warned of once.
    pub(crate) unreplicated: Mutex<HashSet<String>>,
    /// The topics for dead letters and delayed messages whose settings have been checked.
    pub(crate) keeping: Mutex<HashSet<String>>,
    pub(crate) rules: KnownRules,
    may_write_nowhere: AtomicBool,
    pub(crate) fenced_ids: FencedIds,
    pub(crate) commit_throttle: CommitThrottle,
    /// Raised when a publisher has made or found a delay topic, so that its relay starts without waiting.
    pub(crate) delay_topic_found: Signal,
    /// Counts the consumers: each holds a clone.
    pub(crate) consumers: Arc<()>,
    /// `None` once closed.
    clients: Mutex<Option<Clients>>,
}

impl Connection {
    /// This blocks, but does not wait for the broker.
    pub(super) fn new(config: Config) -> Result<Self> {
        let connection = Self {
            config,
            cluster: Cluster::default(),
            unreplicated: Mutex::default(),
            keeping: Mutex::default(),
            rules: KnownRules::default(),
            may_write_nowhere: AtomicBool::new(false),
            fenced_ids: FencedIds::default(),
            commit_throttle: CommitThrottle::default(),
            delay_topic_found: Signal::default(),
            consumers: Arc::default(),
            clients: Mutex::new(Some(Clients::default())),
        };
        connection.admin()?;
        Ok(connection)
    }

    /// Runs blocking work away from the runtime.
    pub(crate) async fn run<A: Send + 'static, T: Send + 'static>(
        self: &Arc<Self>,
        argument: A,
        work: fn(&Self, &A) -> Result<T>,
    ) -> Result<T> {
        let connection = self.clone();
        threads::run(move || work(&connection, &argument)).await
    }

    fn clients(&self) -> Result<MappedMutexGuard<'_, Clients>> {
        MutexGuard::try_map(self.clients.lock(), Option::as_mut).map_err(|_| error::closed())
    }

    /// Makes one request of the admin client, and blocks for the answer. A client that gets none is not used again,
    /// since one that sat idle through an outage can go on waiting for the controller for good.
    pub(crate) fn admin_request<T>(
        &self,
        request: impl AsyncFnOnce(&AdminRequests) -> KafkaResult<T>,
    ) -> Result<T> {
        let admin = self.admin()?;
        let answer = block_on(request(&admin.client));
        if answer.is_err()
            && let Ok(mut clients) = self.clients()
        {
            clients.admin.take_if(|current| Arc::ptr_eq(current, &admin));
        }
        answer.map_err(|error| self.config.explain(error))
    }

    fn admin(&self) -> Result<Shared<Admin>> {
        // Nothing polls this client, so it gets no second token.
        self.clients()?.admin.take_if(|admin| admin.secrets.is_past_half_life());
        if let Some(admin) = &self.clients()?.admin {
            return Ok(admin.clone());
        }
        let secrets = self.config.login.read()?;
        threads::check_room_for_client()?;
        // Nothing reads the admin client's log, so its lines would pile up.
        let client = secrets.add_to(self.config.admin()).set_log_level(RDKafkaLogLevel::Emerg).create();
        let client: AdminRequests = client.map_err(|error| self.config.explain(error))?;
        secrets.hand_to(client.inner())?;
        let new = DropOnThread::new(Admin { client, secrets });
        Ok(self.clients()?.admin.get_or_insert(new).clone())
    }

    /// The producer of this kind, if there is one. This does not block.
    pub(crate) fn existing_producer(&self, kind: ProducerKind) -> Option<Shared<Producer>> {
        self.clients.lock().as_ref()?.producers[kind as usize].clone()
    }

    /// The producer of this kind, made or replaced if need be. This blocks.
    pub(crate) fn producer(&self, kind: ProducerKind) -> Result<Shared<Producer>> {
        let existing = self.clients()?.producers[kind as usize].clone();
        if let Some(producer) = existing
            .filter(|producer| !producer.check_for_rotation(&self.config) && !producer.needs_replacing())
        {
            return Ok(producer);
        }
        let settings = match kind {
            ProducerKind::Compressed => self.config.compressing_producer(),
            ProducerKind::SmallBatches => self.config.small_batch_producer(),
            ProducerKind::Questions => self.config.asking_producer(),
            ProducerKind::Bulk => self.config.bulk_producer(),
            ProducerKind::Messages | ProducerKind::Replies => self.config.producer(),
        };
        let new = DropOnThread::new(Producer::new(&self.config, settings)?);
        let mut clients = self.clients()?;
        let slot = &mut clients.producers[kind as usize];
        slot.take_if(|producer| producer.needs_replacing());
        Ok(slot.get_or_insert(new).clone())
    }

    /// The producer to ask about topics.
    pub(crate) fn asker(&self) -> Result<Shared<Producer>> {
        if self.existing_producer(ProducerKind::Messages).is_some_and(|producer| producer.may_write_nowhere())
        {
            self.may_write_nowhere.store(true, Ordering::Relaxed);
        }
        let may_write = !self.may_write_nowhere.load(Ordering::Relaxed);
        self.producer(if may_write { ProducerKind::Messages } else { ProducerKind::Questions })
    }

    /// Makes every producer look the topic up before it next writes to it.
    pub(crate) fn forget_topic(&self, name: &str) {
        self.rules.forget(name);
        self.keeping.lock().remove(name);
        for kind in ProducerKind::ALL {
            if let Some(producer) = self.existing_producer(kind) {
                producer.topics().forget(name);
            }
        }
    }

    /// A topic's partitions, if it exists.
    pub(crate) fn partitions(&self, topic: &str) -> Result<Option<Partitions>> {
        self.asker()?.look_up(&self.config, topic)
    }

    pub(crate) fn ping(&self) -> Result<Metadata> {
        // Any answer will do, and one about a single topic is small.
        self.asker()?.metadata(&self.config, Some("anymq..ping"))
    }

    pub(crate) async fn close(&self) {
        let Some(Clients { admin, producers }) = self.clients.lock().take() else { return };
        let closing = threads::run(move || {
            thread::scope(|scope| {
                for producer in producers.into_iter().flatten() {
                    _ = threads::builder().spawn_scoped(scope, || {
                        producer.flush(FLUSH_TIMEOUT);
                        producer.drop_here();
                    });
                }
                if let Some(admin) = admin {
                    admin.drop_here();
                }
            });
            Ok(())
        });
        _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
    }
}
