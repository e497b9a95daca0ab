//! The requests to name servers, which know where the brokers are.
//!
//! They do not tell each other, and one that has just started knows only the brokers that have registered since. So all are
//! asked, and their answers are put together.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use anymq_core::{Result, adapter::OptionalExt};
use cheetah_string::CheetahString;
use rocketmq_protocol::{
    code::request_code::RequestCode,
    protocol::{
        body::broker_body::cluster_info::ClusterInfo,
        route::{route_data_view::BrokerData, topic_route_data::TopicRouteData},
    },
};
use serde::Deserialize;

use super::{
    broker::{Broker, QueueCounts},
    pool::SocketPool,
    request::{Request, Response},
};
use crate::{config::Config, error};

/// The id of the master in a replica group.
const MASTER_ID: u64 = 0;

/// The brokers that share one name, and so one set of queues.
#[derive(Clone, Debug)]
pub(crate) struct ReplicaGroup {
    pub(crate) name: CheetahString,
    pub(crate) master: Option<Broker>,
    pub(crate) has_slaves: bool,
}

pub(crate) struct NameServers {
    sockets: Arc<SocketPool>,
    /// At least one.
    addresses: Vec<CheetahString>,
    cluster: Option<String>,
    timeout: Duration,
}

impl NameServers {
    pub(crate) fn new(config: &Config, sockets: Arc<SocketPool>, timeout: Duration) -> Self {
        let addresses: Vec<_> =
            config.name_servers.endpoints().iter().map(|server| server.to_string().into()).collect();
        if addresses.len() > 1 {
            sockets.health().note_cluster();
        }
        Self { sockets, addresses, cluster: config.cluster.clone(), timeout }
    }

    pub(crate) fn addresses(&self) -> &[CheetahString] {
        &self.addresses
    }

    /// Every registered replica group of the configured cluster, sorted.
    pub(crate) async fn replica_groups(&self) -> Result<Vec<ReplicaGroup>> {
        let mut groups = BTreeMap::new();
        for response in self.call_all(Request::new(RequestCode::GetBrokerClusterInfo)).await? {
            let cluster = ClusterInfo::decode(&completed(&response))
                .map_err(|_| error::unreadable("the list of brokers"))?;
            let listed = cluster.broker_addr_table.iter().flat_map(HashMap::values);
            self.merge(
                &mut groups,
                listed.filter(|data| self.cluster.as_ref().is_none_or(|ours| ours == data.cluster())),
            );
        }
        Ok(groups.into_values().collect())
    }

    /// Every registered master, sorted. It fails if there is none.
    pub(crate) async fn masters(&self) -> Result<Vec<Broker>> {
        let masters: Vec<_> =
            self.replica_groups().await?.into_iter().filter_map(|group| group.master).collect();
        if masters.is_empty() {
            let addresses: Vec<_> = self.addresses.iter().map(CheetahString::as_str).collect();
            let mut cause = "no master broker is registered".to_owned();
            if let Some(cluster) = &self.cluster {
                cause += &format!(" in {cluster:?}, which `backends.rocketmq.cluster` names");
            }
            return Err(error::unreachable(&addresses.join(","), &cause));
        }
        Ok(masters)
    }

    /// The replica groups that have registered this topic, sorted, each with the queues that clients may use.
    pub(crate) async fn groups_of_topic(&self, topic: &str) -> Result<Vec<(ReplicaGroup, QueueCounts)>> {
        let request = Request::new(RequestCode::GetRouteinfoByTopic).with("topic", topic);
        let mut groups = BTreeMap::new();
        let mut counts = HashMap::new();
        for response in self.call_all(request).await? {
            let route =
                TopicRouteData::decode(&completed(&response)).map_err(|_| error::unreadable("the route"))?;
            self.merge(&mut groups, route.broker_datas.iter());
            for queues in route.queue_datas {
                let listed = QueueCounts::new(queues.read_queue_nums, queues.write_queue_nums, queues.perm);
                counts.entry(queues.broker_name).or_insert(listed);
            }
        }
        Ok(groups
            .into_values()
            .filter_map(|group| counts.remove(&group.name).map(|counts| (group, counts)))
            .collect())
    }

    pub(crate) async fn topics(&self) -> Result<Vec<String>> {
        self.topic_list(RequestCode::GetAllTopicListFromNameserver).await
    }

    /// The names of clusters and of replica groups, each of which is a topic too.
    pub(crate) async fn system_topics(&self) -> Result<Vec<String>> {
        self.topic_list(RequestCode::GetSystemTopicListFromNs).await
    }

    async fn topic_list(&self, code: RequestCode) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Listing {
            #[serde(rename = "topicList")]
            topics: Vec<String>,
        }
        let mut topics = Vec::new();
        for response in self.call_all(Request::new(code)).await? {
            topics.extend(response.json::<Listing>()?.topics);
        }
        topics.sort();
        topics.dedup();
        Ok(topics)
    }

    /// One success is enough: a name server that is down starts empty anyway.
    pub(crate) async fn delete_topic(&self, topic: &str) -> Result<()> {
        self.call_all(Request::new(RequestCode::DeleteTopicInNamesrv).with("topic", topic)).await.map(drop)
    }

    /// The answers of those that know the subject. It fails if none answers.
    async fn call_all(&self, request: Request) -> Result<Vec<Response>> {
        let request = request.with_timeout(self.timeout);
        let call = async |address| self.sockets.call(address, request.clone()).await.optional();
        let results = self.sockets.ask_each(&self.addresses, |address| address, call).await;
        Ok(error::any_success(results)?.into_iter().flatten().collect())
    }

    /// Where two name servers differ on a master, the one that answers counts.
    fn merge<'a>(
        &self,
        groups: &mut BTreeMap<CheetahString, ReplicaGroup>,
        listed: impl Iterator<Item = &'a BrokerData>,
    ) {
        let health = self.sockets.health();
        for data in listed {
            let name = data.broker_name();
            let group = groups.entry(name.clone()).or_insert_with(|| ReplicaGroup {
                name: name.clone(),
                master: None,
                has_slaves: false,
            });
            group.has_slaves |= data.broker_addrs().keys().any(|&id| id != MASTER_ID);
            if let Some(address) = data.broker_addrs().get(&MASTER_ID)
                && group.master.as_ref().is_none_or(|master| health.is_shunned(&master.address))
            {
                group.master = Some(Broker { name: name.clone(), address: address.clone() });
            }
        }
        if groups.len() > 1 || groups.values().any(|group| group.has_slaves) {
            health.note_cluster();
        }
    }
}

/// A body that lists brokers. The client crate demands a field of each that RocketMQ 4 does not send.
fn completed(response: &Response) -> Vec<u8> {
    let body = String::from_utf8_lossy(&response.body()).into_owned();
    if body.contains(r#""enableActingMaster":"#) {
        return body.into();
    }
    body.replace(r#""brokerAddrs":"#, r#""enableActingMaster":false,"brokerAddrs":"#).into()
}
