//! Reaching the brokers, and what the publisher, the consumers and the admin calls of one `Mq` share.

mod resume;
mod route;
mod watcher;

use std::sync::Arc;

use anymq_core::{Error, ErrorKind, Result, adapter::CommitThrottle};
use tokio::time::timeout;

pub(crate) use self::route::{Shard, TopicRoute};
use self::{resume::ResumeState, watcher::Watcher};
use crate::{
    config::Config,
    error,
    protocol::{Broker, NameServers, QueueCounts, Release, ReplicaGroup, Runtime, SocketPool, ping},
};

/// What a broker takes unless it is configured for more.
const DEFAULT_MAX_MESSAGE_BYTES: usize = 4 << 20;

/// What fits into the 16 MiB of one request.
const MAX_MESSAGE_BYTES: usize = 15 << 20;

pub(crate) struct Connection {
    pub(crate) config: Arc<Config>,
    /// The sockets for everything but consuming.
    pub(crate) sockets: Arc<SocketPool>,
    pub(crate) name_servers: NameServers,
    pub(crate) resume: ResumeState,
    pub(crate) commit_throttle: CommitThrottle,
    /// That of the oldest master at the start.
    pub(crate) release: Release,
    watcher: Watcher,
    pub(crate) runtime: Runtime,
}

/// One replica group's part of a topic.
pub(crate) enum Found {
    Present(Shard),
    /// The name servers list it, and the master lacks it. It was deleted there, or the master is a former slave that had not
    /// yet heard of it.
    OnlyListed(Shard),
}

impl Found {
    fn into_present(self) -> Option<Shard> {
        match self {
            Self::Present(shard) => Some(shard),
            Self::OnlyListed(_) => None,
        }
    }
}

/// A master's own counts, but none where the name servers allow none.
fn permitted(own: QueueCounts, listed: QueueCounts) -> QueueCounts {
    QueueCounts {
        readable: if listed.readable == 0 { 0 } else { own.readable },
        writable: if listed.writable == 0 { 0 } else { own.writable },
    }
}

impl Connection {
    /// Reaches the brokers, and checks that each takes the largest message.
    pub(crate) async fn open(config: Config) -> Result<Self> {
        let config = Arc::new(config);
        let runtime = Runtime::start(config.clone()).await?;
        let sockets = Arc::new(SocketPool::new(&runtime));
        let mut connection = Self {
            release: Release::LATEST,
            name_servers: NameServers::new(&config, sockets.clone(), config.request_timeout()),
            watcher: Watcher::start(config.clone(), &runtime),
            config,
            sockets,
            resume: ResumeState::default(),
            commit_throttle: CommitThrottle::default(),
            runtime,
        };
        match connection.check_brokers().await {
            Ok(release) => connection.release = release,
            Err(error) => {
                connection.close().await;
                return Err(error);
            }
        }
        Ok(connection)
    }

    /// Pings every master, and gives those that answer: at least one. Asking a name server is not enough, since only brokers
    /// check credentials.
    pub(crate) async fn ping(&self) -> Result<Vec<Broker>> {
        Ok(self.ping_for_releases().await?.into_iter().map(|(master, _)| master).collect())
    }

    async fn ping_for_releases(&self) -> Result<Vec<(Broker, Release)>> {
        let (client_id, limit) = (self.config.settings.client_name(), self.config.request_timeout());
        let masters = self.name_servers.masters().await?;
        let answer = async |master: &Broker| {
            ping(&self.sockets, &master.address, client_id, limit)
                .await
                .map(|release| (master.clone(), release))
        };
        error::any_success(self.sockets.ask_each(&masters, |master| &master.address, answer).await)
    }

    /// Sockets for one consumer. The broker knows a member by its socket, and drops the member when that closes.
    pub(crate) fn new_socket_pool(&self) -> SocketPool {
        SocketPool::new(&self.runtime).patient()
    }

    /// The route of the topic with this physical name, if it exists.
    pub(crate) async fn find_route(&self, topic: &str) -> Result<Option<TopicRoute>> {
        let shards: Vec<_> =
            self.find_shards(topic).await?.into_iter().filter_map(Found::into_present).collect();
        Ok((!shards.is_empty()).then(|| TopicRoute { name: topic.into(), shards }))
    }

    /// What each replica group has of a topic.
    ///
    /// Name servers learn of a change late, so a master's own word on its queues counts where it gives one. But only the name
    /// servers know that an operator has closed a broker for writing or reading.
    pub(crate) async fn find_shards(&self, topic: &str) -> Result<Vec<Found>> {
        let listed = self.name_servers.groups_of_topic(topic).await?;
        let may_ask_masters = !self.release.is_version_4();
        if listed.is_empty() && may_ask_masters {
            return self.find_unlisted(topic).await;
        }
        let masters: Vec<_> =
            listed.iter().filter_map(|(group, _)| group.master.clone()).filter(|_| may_ask_masters).collect();
        let mut answers = self.queue_counts(&masters, topic).await.into_iter();
        let mut found = Vec::new();
        for (ReplicaGroup { name, master, has_slaves }, counts) in listed {
            let master = master.ok_or_else(|| error::no_master(&name));
            let answer = if master.is_ok() { answers.next() } else { None };
            let shard = Shard { group: name, counts, master, has_slaves };
            found.push(match answer {
                Some(Ok(Some(own))) => Found::Present(Shard { counts: permitted(own, counts), ..shard }),
                Some(Ok(None)) => Found::OnlyListed(shard),
                Some(Err(outage)) if outage.is_temporary() => {
                    Found::Present(Shard { master: Err(outage), ..shard })
                }
                Some(Err(refusal)) if refusal.kind() != ErrorKind::Auth => return Err(refusal),
                // A user who only publishes need not have the right to ask.
                Some(Err(_)) | None => Found::Present(shard),
            });
        }
        Ok(found)
    }

    async fn find_unlisted(&self, topic: &str) -> Result<Vec<Found>> {
        let masters = self.name_servers.masters().await?;
        let answers = self.queue_counts(&masters, topic).await;
        let shards = masters.into_iter().zip(answers).map(|(master, answer)| {
            answer.map(|counts| counts.map(|counts| Found::Present(Shard::on(master, counts))))
        });
        Ok(error::any_success(shards.collect())?.into_iter().flatten().collect())
    }

    async fn queue_counts(&self, masters: &[Broker], topic: &str) -> Vec<Result<Option<QueueCounts>>> {
        self.sockets
            .ask_each(masters, |master| &master.address, |master| master.queue_counts(&self.sockets, topic))
            .await
    }

    pub(crate) async fn close(&self) {
        self.watcher.stop();
        self.sockets.close();
        self.runtime.shutdown().await;
    }

    /// Gives the oldest of their releases.
    async fn check_brokers(&self) -> Result<Release> {
        let Ok(pinged) = timeout(self.config.settings.connect_timeout(), self.ping_for_releases()).await
        else {
            return Err(error::no_answer(&self.config.name_servers.to_string()));
        };
        let mut oldest = Release::LATEST;
        for (broker, release) in pinged? {
            release.check_supported(&broker.address)?;
            self.check_message_size(&broker).await?;
            oldest = oldest.min(release);
        }
        Ok(oldest)
    }

    async fn check_message_size(&self, broker: &Broker) -> Result<()> {
        let wanted = self.config.settings.max_message_bytes();
        if wanted <= DEFAULT_MAX_MESSAGE_BYTES {
            return Ok(());
        }
        let settings = broker.settings(&self.sockets).await?;
        let configured = settings.get("maxMessageSize").and_then(|bytes| bytes.parse().ok());
        let limit = configured.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES).min(MAX_MESSAGE_BYTES);
        if wanted > limit {
            let text = format!(
                "`limits.payload` allows messages of {wanted} bytes with their headers, and RocketMQ at {} \
                     carries {limit}; lower it, or raise the broker's `maxMessageSize` (to 15 MiB at most)",
                broker.address
            );
            return Err(Error::new(ErrorKind::Config, text));
        }
        Ok(())
    }
}
