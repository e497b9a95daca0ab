//! Finding the broker that serves a partition, and keeping connections to it.

use std::{collections::HashMap, sync::Arc};

use anymq_core::{Error, Lease, Result};
use futures::future::select_ok;
use parking_lot::Mutex;
use tokio::{
    sync::{OnceCell, mpsc},
    time::timeout,
};

use crate::{
    config::Config,
    error,
    protocol::{
        connection::{Connection, Deliveries, Delivery, Listener},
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
    pub(crate) config: Config,
    /// `None` once closed.
    pool: Mutex<Option<Pool>>,
}

impl Cluster {
    pub(crate) fn new(config: Config) -> Self {
        Self { config, pool: Mutex::new(Some(Pool::new())) }
    }

    /// The connection for questions that any broker can answer.
    pub(crate) async fn service(&self) -> Result<Arc<Connection>> {
        self.connection(Purpose::Consume, Target::Service).await
    }

    /// The names of a topic's partitions, or its own name if it is not partitioned. Asking may create the topic.
    pub(crate) async fn partitions(&self, topic: &str) -> Result<Vec<String>> {
        lookup::partitions(&*self.service().await?, topic).await
    }

    /// Whether a topic has more partitions than `known`. If the broker cannot be asked, the answer is no.
    pub(crate) async fn has_grown(&self, topic: &str, known: usize) -> bool {
        self.partitions(topic).await.is_ok_and(|partitions| partitions.len() > known)
    }

    /// The full names of a namespace's topics and partitions.
    pub(crate) async fn topics(&self, namespace: String) -> Result<Vec<String>> {
        lookup::topics(&*self.service().await?, namespace).await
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
        let (sender, deliveries) = mpsc::unbounded_channel();
        Ok((self.attach_to_channel(partition, 0, subscription, sender).await?, deliveries))
    }

    /// Attaches a consumer that shares its channel with those of other partitions. Its deliveries carry `index`.
    pub(super) async fn attach_to_channel(
        &self,
        partition: &str,
        index: usize,
        subscription: &Subscription,
        deliveries: mpsc::UnboundedSender<Result<Delivery>>,
    ) -> Result<PartitionConsumer> {
        let explain = |error: Error| {
            error.context(format_args!("cannot subscribe to {partition} as {:?}", subscription.name))
        };
        let connection = self.owner(partition, Purpose::Consume).await.map_err(explain)?;
        let listener = Listener { partition: index, deliveries, lease: Lease::new() };
        let client_name = self.config.settings.client_name();
        PartitionConsumer::attach(connection, partition, subscription, client_name, listener)
            .await
            .map_err(explain)
    }

    pub(crate) fn close(&self) {
        let pool = self.pool.lock().take().unwrap_or_default();
        for connection in pool.values().filter_map(|cell| cell.get()) {
            connection.close();
        }
    }

    /// A connection to the broker that serves a partition.
    async fn owner(&self, partition: &str, purpose: Purpose) -> Result<Arc<Connection>> {
        let mut broker = self.service().await?;
        let mut authoritative = None;
        for _ in 0..MAX_REDIRECTS {
            match lookup::owner(&broker, &self.config, partition, authoritative).await? {
                Lookup::Owner(target) => return self.connection(purpose, target).await,
                Lookup::Redirect { to, authoritative: flag } => {
                    broker = self.connection(Purpose::Consume, to).await?;
                    authoritative = flag;
                }
            }
        }
        Err(error::unavailable("the brokers do not agree on who serves the topic"))
    }

    /// The pooled connection, or a new one if there is none or it has failed.
    async fn connection(&self, purpose: Purpose, target: Target) -> Result<Arc<Connection>> {
        let cell = {
            let mut pool = self.pool.lock();
            let pool = pool.as_mut().ok_or_else(error::closed)?;
            pool.retain(|_, cell| cell.get().is_none_or(|connection| connection.is_open()));
            pool.entry((purpose, target.clone())).or_default().clone()
        };
        let service = || self.config.address.endpoints().iter().map(ToString::to_string).collect();
        let (addresses, proxy_to): (Vec<String>, _) = match &target {
            Target::Service => (service(), None),
            Target::Proxied(broker) => (service(), Some(broker.as_str())),
            Target::Broker(broker) => (vec![broker.clone()], None),
        };
        let connect = cell.get_or_try_init(|| self.connect_to_any(&addresses, proxy_to));
        let limit = self.config.settings.connect_timeout();
        match timeout(limit, connect).await {
            Ok(connection) => connection.cloned(),
            Err(_) => {
                Err(error::unreachable(addresses.join(","), format_args!("no answer within {limit:?}")))
            }
        }
    }

    /// Tries all addresses at once, and keeps the first that accepts the login.
    async fn connect_to_any(&self, addresses: &[String], proxy_to: Option<&str>) -> Result<Arc<Connection>> {
        let attempts =
            addresses.iter().map(|address| Box::pin(Socket::connect(&self.config, address, proxy_to)));
        let (socket, _) = select_ok(attempts).await?;
        Ok(Arc::new(Connection::start(socket)))
    }
}
