//! Reaching the brokers, and what the publisher, the consumers and the admin calls of one `Mq` share.

mod resume;
mod route;

use std::{sync::Arc, time::Duration};

use anymq_core::{Error, ErrorKind, Result, adapter::CommitThrottle};
use futures::future::try_join_all;
use tokio::time::timeout;

use self::resume::ResumeState;
pub(crate) use self::route::TopicRoute;
use crate::{
    config::Config,
    error,
    protocol::{Broker, NameServers, Runtime, SocketPool},
};

/// What a broker takes unless it is configured for more.
const DEFAULT_MAX_MESSAGE_BYTES: usize = 4 << 20;

/// What fits into the 16 MiB of one request.
const MAX_MESSAGE_BYTES: usize = 15 << 20;

/// How long a running consumer spends on looking its topic up again.
const ROUTE_CHECK_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Connection {
    pub(crate) config: Arc<Config>,
    /// The sockets for everything but consuming.
    pub(crate) sockets: Arc<SocketPool>,
    pub(crate) name_servers: NameServers,
    pub(crate) resume: ResumeState,
    pub(crate) commit_throttle: CommitThrottle,
    pub(crate) runtime: Runtime,
}

impl Connection {
    /// Reaches every broker once, and checks that each takes the largest message.
    pub(crate) async fn open(config: Config) -> Result<Self> {
        let config = Arc::new(config);
        let runtime = Runtime::start(config.clone()).await?;
        let sockets = Arc::new(SocketPool::new(&runtime));
        let connection = Self {
            name_servers: NameServers::new(&config, sockets.clone()),
            config,
            sockets,
            resume: ResumeState::default(),
            commit_throttle: CommitThrottle::default(),
            runtime,
        };
        if let Err(error) = connection.check_brokers().await {
            connection.close().await;
            return Err(error);
        }
        Ok(connection)
    }

    /// Pings every master, and gives them. Asking a name server is not enough, since only brokers check credentials.
    pub(crate) async fn ping(&self) -> Result<Vec<Broker>> {
        let brokers = self.name_servers.masters().await?;
        let client_id = self.config.settings.client_name();
        try_join_all(brokers.iter().map(|broker| broker.ping(&self.sockets, client_id))).await?;
        Ok(brokers)
    }

    /// Sockets for one consumer. The broker knows a member by its socket, and drops the member when that closes.
    pub(crate) fn new_socket_pool(&self) -> SocketPool {
        SocketPool::new(&self.runtime)
    }

    /// The route of the topic with this physical name, if it exists.
    ///
    /// Name servers learn of a change late, and forget a broker's topics while it is down. So they are only asked where
    /// the brokers are, and the brokers are asked what they have.
    pub(crate) async fn find_route(&self, topic: &str) -> Result<Option<TopicRoute>> {
        let candidates = match self.name_servers.masters_of_topic(topic).await? {
            Some(brokers) => brokers,
            None => self.name_servers.masters().await?,
        };
        let mut route = TopicRoute::new(topic);
        for broker in candidates {
            if let Some(counts) = broker.queue_counts(&self.sockets, topic).await? {
                route.add_broker(broker, counts);
            }
        }
        Ok(if route.brokers.is_empty() { None } else { Some(route) })
    }

    /// Fails once a topic has other queues, so that the engine subscribes again. A look-up that fails changes nothing.
    pub(crate) async fn check_route_unchanged(&self, route: &TopicRoute) -> Result<()> {
        match timeout(ROUTE_CHECK_TIMEOUT, self.find_route(&route.name)).await {
            Ok(Ok(Some(current))) if current.readable != route.readable => {
                Err(error::unavailable(format!("the queues of topic '{}' have changed", route.name)))
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn close(&self) {
        self.sockets.close();
        self.runtime.shutdown().await;
    }

    async fn check_brokers(&self) -> Result<()> {
        let Ok(pinged) = timeout(self.config.settings.connect_timeout(), self.ping()).await else {
            return Err(error::no_answer(&self.config.name_servers.to_string()));
        };
        let brokers = pinged?;
        let wanted = self.config.settings.max_message_bytes();
        if wanted <= DEFAULT_MAX_MESSAGE_BYTES {
            return Ok(());
        }
        for broker in brokers {
            let configured = broker.max_message_bytes(&self.sockets).await?;
            let limit = configured.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES).min(MAX_MESSAGE_BYTES);
            if wanted > limit {
                let text = format!(
                    "`limits.payload` allows messages of {wanted} bytes with their headers, and RocketMQ at {} \
                     carries {limit}; lower it, or raise the broker's `maxMessageSize` (to 15 MiB at most)",
                    broker.address
                );
                return Err(Error::new(ErrorKind::Config, text));
            }
        }
        Ok(())
    }
}
