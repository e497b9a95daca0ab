//! Finding the broker that owns a topic, and keeping connections to it.

use std::{collections::HashMap, sync::Arc};

use anymq_core::{ErrorKind, Result};
use futures::future::select_ok;
use parking_lot::Mutex;
use pulsar::proto::{
    CommandGetTopicsOfNamespace, CommandLookupTopic, CommandPartitionedTopicMetadata,
    command_lookup_topic_response::LookupType,
};
use tokio::{sync::OnceCell, time::timeout};

use crate::{
    config::Config,
    connection::Connection,
    error, names,
    transport::{command, dial},
};

const MAX_REDIRECTS: usize = 20;

/// A broker stops reading from a connection that publishes too fast, so acks travel on another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Produce,
    Consume,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Target {
    /// Whichever address of `url` answers first.
    Service,
    /// A broker's `host:port`.
    Broker(String),
    /// The same, reached through `url`.
    Proxied(String),
}

type Pool = HashMap<(Role, Target), Arc<OnceCell<Arc<Connection>>>>;

pub(crate) struct Cluster {
    pub(crate) config: Config,
    /// None once closed.
    pool: Mutex<Option<Pool>>,
}

impl Cluster {
    pub(crate) fn new(config: Config) -> Self {
        Self { config, pool: Mutex::new(Some(Pool::new())) }
    }

    /// The connection for questions that any broker can answer.
    pub(crate) async fn service(&self) -> Result<Arc<Connection>> {
        self.connection(Role::Consume, Target::Service).await
    }

    /// A connection to the broker that serves a topic or a partition.
    pub(crate) async fn owner(&self, topic: &str, role: Role) -> Result<Arc<Connection>> {
        let (mut asked, mut authoritative) = (self.service().await?, None);
        for _ in 0..MAX_REDIRECTS {
            let lookup = |request_id| {
                let lookup = CommandLookupTopic {
                    topic: topic.into(),
                    request_id,
                    authoritative,
                    ..Default::default()
                };
                command!(Lookup, lookup_topic: lookup)
            };
            let answer = asked.request(lookup, |answer| answer.lookup_topic_response).await?;
            if answer.response() == LookupType::Failed {
                return Err(error::refused(answer.error(), answer.message()));
            }
            let url = if self.config.tls.is_some() {
                answer.broker_service_url_tls()
            } else {
                answer.broker_service_url()
            };
            let address =
                url.split_once("://").map_or(url, |(_, rest)| rest).trim_end_matches('/').to_owned();
            let target = match answer.proxy_through_service_url() {
                true => Target::Proxied(address),
                false if address.is_empty() => {
                    let text =
                        "the topic's broker advertises no address with the scheme of `url`; change either";
                    return Err(anymq_core::Error::new(ErrorKind::Config, text));
                }
                false => Target::Broker(address),
            };
            if answer.response() == LookupType::Connect {
                return self.connection(role, target).await;
            }
            (asked, authoritative) = (self.connection(Role::Consume, target).await?, answer.authoritative);
        }
        Err(error::unavailable("the brokers do not agree on who serves the topic"))
    }

    /// The names of a topic's partitions, or its own name if it is not partitioned.
    pub(crate) async fn partitions(&self, topic: &str) -> Result<Vec<String>> {
        let ask = |request_id| {
            let ask =
                CommandPartitionedTopicMetadata { topic: topic.into(), request_id, ..Default::default() };
            command!(PartitionedMetadata, partition_metadata: ask)
        };
        let answer = self.service().await?.request(ask, |answer| answer.partition_metadata_response).await?;
        match answer.partitions() {
            _ if answer.error.is_some() => {
                Err(error::refused(answer.error(), answer.message()).context(topic))
            }
            0 => Ok(vec![topic.into()]),
            count => Ok((0..count).map(|index| names::partition(topic, index)).collect()),
        }
    }

    /// Whether a topic that had these partitions has more by now. When in doubt, it has not.
    pub(crate) async fn has_grown(&self, topic: &str, known: usize) -> bool {
        self.partitions(topic).await.is_ok_and(|partitions| partitions.len() > known)
    }

    /// The full names of a namespace's topics and partitions.
    pub(crate) async fn topics(&self, namespace: String) -> Result<Vec<String>> {
        let ask = |request_id| {
            let ask = CommandGetTopicsOfNamespace { request_id, namespace, ..Default::default() };
            command!(GetTopicsOfNamespace, get_topics_of_namespace: ask)
        };
        self.service()
            .await?
            .request(ask, |answer| Some(answer.get_topics_of_namespace_response?.topics))
            .await
    }

    pub(crate) fn close(&self) {
        let pool = self.pool.lock().take().unwrap_or_default();
        pool.values().filter_map(|slot| slot.get()).for_each(|connection| connection.close());
    }

    async fn connection(&self, role: Role, target: Target) -> Result<Arc<Connection>> {
        let slot = {
            let mut pool = self.pool.lock();
            let pool = pool.as_mut().ok_or_else(error::closed)?;
            pool.retain(|_, slot| slot.get().is_none_or(|connection| connection.is_open()));
            pool.entry((role, target.clone())).or_default().clone()
        };
        let service = || self.config.address.endpoints().iter().map(ToString::to_string).collect();
        let (addresses, behind): (Vec<String>, _) = match &target {
            Target::Service => (service(), None),
            Target::Proxied(broker) => (service(), Some(broker.as_str())),
            Target::Broker(broker) => (vec![broker.clone()], None),
        };
        let connect = slot.get_or_try_init(|| async {
            let tries = addresses.iter().map(|address| Box::pin(dial(&self.config, address, behind)));
            Ok(Arc::new(Connection::start(select_ok(tries).await?.0)))
        });
        let limit = self.config.connect_timeout;
        let silent = |_| error::unreachable(addresses.join(","), format_args!("no answer within {limit:?}"));
        timeout(limit, connect).await.map_err(silent)?.cloned()
    }
}
