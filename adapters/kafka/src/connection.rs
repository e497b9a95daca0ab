//! The clients that one `Mq` shares. Each consumer has a client of its own.

use std::{sync::Arc, thread, time::Duration};

use anymq_core::{QueueMessage, Result, Topic, TopicKind, adapter::CommitThrottle};
use futures::executor::block_on;
use parking_lot::Mutex;
use rdkafka::{
    admin::AdminClient, client::DefaultClientContext, config::RDKafkaLogLevel, error::KafkaResult,
    metadata::Metadata,
};

use crate::{
    admin,
    config::Config,
    delay::Relays,
    error,
    member::{Fenced, Member},
    producer::Producer,
    threads::{self, Aside},
};

/// More than anymq's own headers take in a record. Escaping less than doubles the others.
const OWN_HEADER_BYTES: usize = 4096;

/// The load from which a millisecond's wait saves more than it costs.
const BULK: usize = 128;

pub(crate) type Shared<T> = Arc<Aside<T>>;
type Admin = AdminClient<DefaultClientContext>;

/// Which producer serves a batch. Replies have their own, so that single ones do not wait behind bulk publishes.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Messages,
    Replies,
    /// Under load. It waits a millisecond for more, and so makes fewer and larger requests.
    Bulk,
    /// For a message that is passed on, and may have fitted its topic only because its producer compressed it.
    Compressed,
}

impl Lane {
    pub(crate) const ALL: [Self; 4] = [Self::Messages, Self::Replies, Self::Bulk, Self::Compressed];

    pub(crate) fn of(config: &Config, topic: &Topic, messages: &[QueueMessage], load: usize) -> Self {
        let is_inflated = |message: &QueueMessage| {
            (message.origin().is_some() || message.only_group().is_some())
                && message.body().len() + 2 * message.header_bytes() + OWN_HEADER_BYTES
                    > config.max_batch_bytes
        };
        match topic.kind() {
            _ if messages.iter().any(is_inflated) => Self::Compressed,
            TopicKind::Inbox if messages.len() < BULK => Self::Replies,
            TopicKind::Control => Self::Messages,
            _ if load >= BULK => Self::Bulk,
            _ => Self::Messages,
        }
    }
}

#[derive(Default)]
struct Clients {
    admin: Option<Shared<Admin>>,
    producers: [Option<Shared<Producer>>; Lane::ALL.len()],
}

pub(crate) struct Connection {
    pub(crate) config: Config,
    pub(crate) relays: Relays,
    pub(crate) fenced: Fenced,
    pub(crate) commits: CommitThrottle,
    /// Each reader holds a clone.
    pub(crate) readers: Arc<()>,
    /// None once closed.
    clients: Mutex<Option<Clients>>,
}

impl Connection {
    pub(crate) fn open(config: Config) -> Result<Self> {
        let clients = Mutex::new(Some(Clients::default()));
        let connection = Self {
            config,
            relays: Relays::default(),
            fenced: Fenced::default(),
            commits: CommitThrottle::default(),
            readers: Arc::default(),
            clients,
        };
        connection.admin()?;
        Member::check_settings(&connection.config)?;
        admin::check_message_size(&connection, &connection.ping()?)?;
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

    /// Makes one request of the admin client. A client that gets no answer is not used again, since one that sat idle
    /// through an outage can go on waiting for the controller for good.
    pub(crate) fn ask<T>(&self, request: impl AsyncFnOnce(&Admin) -> KafkaResult<T>) -> Result<T> {
        let admin = self.admin()?;
        block_on(request(&admin)).map_err(|error| {
            if let Some(clients) = &mut *self.clients.lock() {
                clients.admin.take_if(|current| Arc::ptr_eq(current, &admin));
            }
            self.config.explain(error)
        })
    }

    fn admin(&self) -> Result<Shared<Admin>> {
        if let Some(admin) = &self.clients.lock().as_ref().ok_or_else(error::closed)?.admin {
            return Ok(admin.clone());
        }
        // Nothing reads the admin client's log, so its lines would pile up.
        let fresh = self.config.admin().set_log_level(RDKafkaLogLevel::Emerg).create();
        let fresh = Aside::new(fresh.map_err(|error| self.config.explain(error))?);
        Ok(self.clients.lock().as_mut().ok_or_else(error::closed)?.admin.get_or_insert(fresh).clone())
    }

    /// The lane's producer, if it has one. This does not block.
    pub(crate) fn current(&self, lane: Lane) -> Option<Shared<Producer>> {
        self.clients.lock().as_ref()?.producers[lane as usize].clone()
    }

    /// The lane's producer, made or replaced if need be.
    pub(crate) fn producer(&self, lane: Lane) -> Result<Shared<Producer>> {
        if let Some(producer) = self.current(lane).filter(|producer| !producer.is_spent()) {
            return Ok(producer);
        }
        self.clients.lock().as_ref().ok_or_else(error::closed)?;
        let settings = match lane {
            Lane::Compressed => self.config.compressing_producer(),
            Lane::Bulk => self.config.bulk_producer(),
            Lane::Messages | Lane::Replies => self.config.producer(),
        };
        let fresh = Aside::new(Producer::new(&self.config, &settings)?);
        let mut clients = self.clients.lock();
        let slot = &mut clients.as_mut().ok_or_else(error::closed)?.producers[lane as usize];
        slot.take_if(|producer| producer.is_spent());
        Ok(slot.get_or_insert(fresh).clone())
    }

    pub(crate) fn ping(&self) -> Result<Metadata> {
        // Any answer will do, and one about a single topic is small.
        self.producer(Lane::Messages)?.metadata(&self.config, Some("anymq..ping"))
    }

    pub(crate) async fn close(&self) {
        let Some(Clients { admin, producers }) = self.clients.lock().take() else { return };
        let closing = threads::run(move || {
            thread::scope(|scope| {
                for producer in producers.into_iter().flatten() {
                    _ = threads::builder().spawn_scoped(scope, || {
                        producer.flush(Duration::from_secs(1));
                        producer.drop_here();
                    });
                }
                admin.into_iter().for_each(Aside::drop_here);
            });
            Ok(())
        });
        _ = tokio::time::timeout(Duration::from_secs(2), closing).await;
    }
}
