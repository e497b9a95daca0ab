//! Finding the broker that serves a partition, and keeping connections to it.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use anymq_core::{
    Error, Lease, Result,
    adapter::{IoThread, Version},
};
use futures::future::select_ok;
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::OnceCell, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    config::Config,
    error::{self, Refusal},
    names,
    protocol::{
        connection::{Connection, Deliveries, DeliverySender, Listener, delivery_channel},
        consumer::{PartitionConsumer, Subscription},
        lookup::{self, Lookup, Target},
        producer::PartitionProducer,
        socket::Socket,
    },
};

const MAX_REDIRECTS: usize = 20;

/// A broker stops reading from a connection that publishes too fast, so acks and lookups travel on another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Purpose {
    Produce,
    Consume,
}

/// Callers that need the same connection wait on one cell, so only one of them connects at a time.
type Pool = HashMap<(Purpose, Target), Arc<OnceCell<Arc<Connection>>>>;

pub(crate) struct Cluster {
    pub(crate) config: Arc<Config>,
    /// The runtime of every socket and every background task.
    pub(crate) io: Handle,
    /// `None` once closed.
    open: Mutex<Option<Open>>,
    version: OnceLock<Option<Version>>,
}

struct Open {
    pool: Pool,
    _io_thread: IoThread,
}

impl Cluster {
    pub(crate) fn new(config: Config) -> Result<Self> {
        let io_thread = IoThread::start("anymq-pulsar")?;
        let io = io_thread.handle().clone();
        let open = Open { pool: Pool::new(), _io_thread: io_thread };
        Ok(Self { config: Arc::new(config), io, open: Mutex::new(Some(open)), version: OnceLock::new() })
    }

    /// The connection for questions that any broker can answer.
    pub(crate) async fn service(&self) -> Result<Arc<Connection>> {
        let service = self.connection(Purpose::Consume, Target::Service).await?;
        self.version.get_or_init(|| service.version);
        Ok(service)
    }

    /// That of the broker or proxy that answered first, if it gave one.
    pub(crate) fn version(&self) -> Option<Version> {
        *self.version.get()?
    }

    /// The names of a topic's partitions, or its own name if it is not partitioned. Asking may create the topic.
    pub(crate) async fn partitions(&self, topic: &str) -> Result<Vec<String>> {
        let service = self.service().await?;
        self.leave_if_not_ready(&service, lookup::partitions(&service, topic).await)
    }

    /// Whether a topic has more partitions than `known`. If the broker cannot be asked, the answer is no.
    pub(crate) async fn has_grown(&self, topic: &str, known: usize) -> bool {
        self.partitions(topic).await.is_ok_and(|partitions| partitions.len() > known)
    }

    /// Whether a topic exists. A broker that cannot tell that cheaply is taken to have it.
    pub(crate) async fn may_exist(&self, topic: &str) -> Result<bool> {
        Ok(lookup::exists(&*self.service().await?, topic).await?.unwrap_or(true))
    }

    /// The same, but it lists the namespace if it must. It needs no right to consume.
    pub(crate) async fn is_listed(&self, namespace: String, topic: &str) -> Result<bool> {
        let service = self.service().await?;
        if let Some(exists) = lookup::exists(&service, topic).await? {
            return Ok(exists);
        }
        let first_partition = names::partition(topic, 0);
        Ok(lookup::topics(&service, namespace)
            .await?
            .iter()
            .any(|name| name == topic || *name == first_partition))
    }

    pub(super) async fn open_producer(&self, partition: &str) -> Result<PartitionProducer> {
        PartitionProducer::open(self.owner(partition, Purpose::Produce).await?, partition).await
    }

    /// Attaches to a subscription of one partition.
    pub(crate) async fn attach(
        &self,
        partition: &str,
        subscription: &Subscription,
    ) -> Result<(PartitionConsumer, Deliveries)> {
        let (sender, deliveries) = delivery_channel(None);
        Ok((self.attach_to_channel(partition, 0, subscription, sender).await?, deliveries))
    }

    /// Attaches a consumer that shares its channel with those of other partitions. Its deliveries carry `index`.
    pub(crate) async fn attach_to_channel(
        &self,
        partition: &str,
        index: usize,
        subscription: &Subscription,
        deliveries: DeliverySender,
    ) -> Result<PartitionConsumer> {
        let name = self.config.subscription_prefix.clone() + &subscription.name;
        let explain =
            |error: Error| error.context(format_args!("cannot subscribe to {partition} as {name:?}"));
        let connection = self.owner(partition, Purpose::Consume).await.map_err(explain)?;
        let attach = async |allows_out_of_order| {
            let subscription =
                Subscription { name: name.clone(), allows_out_of_order, ..subscription.clone() };
            let listener = Listener { partition: index, deliveries: deliveries.clone(), lease: Lease::new() };
            let client_name = self.config.settings.client_name();
            PartitionConsumer::attach(connection.clone(), partition, &subscription, client_name, listener)
                .await
        };
        let attached = match attach(subscription.allows_out_of_order).await {
            Err(error)
                if subscription.takes_either_order && Refusal::of(&error) == Some(Refusal::OtherOrder) =>
            {
                attach(!subscription.allows_out_of_order).await
            }
            outcome => outcome,
        };
        attached.map_err(explain)
    }

    pub(crate) fn close(&self) {
        let Some(open) = self.open.lock().take() else { return };
        for connection in open.pool.values().filter_map(|cell| cell.get()) {
            connection.close();
        }
    }

    /// A connection to the broker that serves a partition.
    async fn owner(&self, partition: &str, purpose: Purpose) -> Result<Arc<Connection>> {
        let mut broker = self.service().await?;
        let mut authoritative = None;
        for _ in 0..MAX_REDIRECTS {
            let answer = lookup::owner(&broker, &self.config, partition, authoritative).await;
            match self.leave_if_not_ready(&broker, answer)? {
                Lookup::Owner(target) => return self.connection(purpose, target).await,
                Lookup::Redirect { to, authoritative: flag } => {
                    broker = self.connection(Purpose::Consume, to).await?;
                    authoritative = flag;
                }
            }
        }
        Err(error::unavailable("the brokers do not agree on who serves the topic"))
    }

    /// A broker that is shutting down refuses every look-up until it closes the socket. So the next goes to whichever address
    /// of `url` answers first.
    fn leave_if_not_ready<T>(&self, asked: &Arc<Connection>, answer: Result<T>) -> Result<T> {
        if answer.as_ref().is_err_and(|error| Refusal::of(error) == Some(Refusal::NotReady))
            && let Some(Open { pool, .. }) = &mut *self.open.lock()
        {
            let is_asked = |cell: &OnceCell<_>| cell.get().is_some_and(|pooled| Arc::ptr_eq(pooled, asked));
            pool.retain(|(_, target), cell| *target != Target::Service || !is_asked(cell));
        }
        answer
    }

    /// The pooled connection, or a new one if there is none or it has failed.
    async fn connection(&self, purpose: Purpose, target: Target) -> Result<Arc<Connection>> {
        let cell = {
            let mut open = self.open.lock();
            let pool = &mut open.as_mut().ok_or_else(error::closed)?.pool;
            pool.retain(|_, cell| cell.get().is_none_or(|connection| connection.is_open()));
            pool.entry((purpose, target.clone())).or_default().clone()
        };
        let service = || self.config.address.endpoints().iter().map(ToString::to_string).collect();
        let (addresses, proxy_to): (Vec<String>, Option<String>) = match &target {
            Target::Service => (service(), None),
            Target::Proxied(broker) => (service(), Some(broker.clone())),
            Target::Broker(broker) => (vec![broker.clone()], None),
        };
        let connect = cell.get_or_try_init(|| async {
            let connecting = self.io.spawn(connect_to_any(self.config.clone(), addresses.clone(), proxy_to));
            AbortOnDropHandle::new(connecting).await.map_err(|_| error::closed())?
        });
        let limit = self.config.settings.connect_timeout();
        match timeout(limit, connect).await {
            Ok(connection) => connection.cloned(),
            Err(_) => {
                Err(error::unreachable(addresses.join(","), format_args!("no answer within {limit:?}")))
            }
        }
    }
}

/// Tries all addresses at once, and keeps the first that accepts the login.
async fn connect_to_any(
    config: Arc<Config>,
    addresses: Vec<String>,
    proxy_to: Option<String>,
) -> Result<Arc<Connection>> {
    let attempts =
        addresses.iter().map(|address| Box::pin(Socket::connect(&config, address, proxy_to.as_deref())));
    let (socket, _) = select_ok(attempts).await?;
    Ok(Arc::new(Connection::start(socket)))
}
