//! The requests to name servers, which know where the brokers are.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anymq_core::{Result, adapter::OptionalExt};
use cheetah_string::CheetahString;
use futures::future::join_all;
use rocketmq_protocol::{
    code::request_code::RequestCode,
    protocol::{
        body::broker_body::cluster_info::ClusterInfo,
        route::{route_data_view::BrokerData, topic_route_data::TopicRouteData},
    },
};
use serde::Deserialize;

use super::{
    broker::Broker,
    pool::SocketPool,
    request::{Request, Response},
};
use crate::{config::Config, error};

/// The id of the master in a replica set.
const MASTER_ID: u64 = 0;

pub(crate) struct NameServers {
    sockets: Arc<SocketPool>,
    /// At least one.
    addresses: Vec<CheetahString>,
    /// The index of the name server that is asked first.
    preferred: AtomicUsize,
    /// Each name server's share of the request timeout.
    timeout: Duration,
}

impl NameServers {
    pub(crate) fn new(config: &Config, sockets: Arc<SocketPool>) -> Self {
        let addresses: Vec<_> =
            config.name_servers.endpoints().iter().map(|server| server.to_string().into()).collect();
        let timeout = config.request_timeout() / addresses.len() as u32;
        Self { sockets, addresses, preferred: AtomicUsize::new(0), timeout }
    }

    /// Every registered master, sorted. It fails if there is none.
    pub(crate) async fn masters(&self) -> Result<Vec<Broker>> {
        let response = self.call_any(Request::new(RequestCode::GetBrokerClusterInfo)).await?;
        let cluster =
            ClusterInfo::decode(&response.body()).map_err(|_| error::unreadable("the list of brokers"))?;
        self.masters_in(cluster.broker_addr_table.iter().flat_map(HashMap::values))
    }

    /// The masters that have registered this topic, sorted. `None` if the name servers do not know it.
    pub(crate) async fn masters_of_topic(&self, topic: &str) -> Result<Option<Vec<Broker>>> {
        let request = Request::new(RequestCode::GetRouteinfoByTopic).with("topic", topic);
        let Some(response) = self.call_any(request).await.optional()? else { return Ok(None) };
        let route = TopicRouteData::decode(&response.body()).map_err(|_| error::unreadable("the route"))?;
        self.masters_in(route.broker_datas.iter()).map(Some)
    }

    pub(crate) async fn topics(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Listing {
            #[serde(rename = "topicList")]
            topics: Vec<String>,
        }
        let response = self.call_any(Request::new(RequestCode::GetAllTopicListFromNameserver)).await?;
        Ok(response.json::<Listing>()?.topics)
    }

    /// Tells every name server, since they do not tell each other. One success is enough: a name server that is down
    /// starts empty anyway.
    pub(crate) async fn delete_topic(&self, topic: &str) -> Result<()> {
        let request = Request::new(RequestCode::DeleteTopicInNamesrv).with("topic", topic);
        let calls = self.addresses.iter().map(|address| self.sockets.call(address, request.clone()));
        let mut last_failure = Ok(());
        for outcome in join_all(calls).await {
            match outcome {
                Ok(_) => return Ok(()),
                Err(error) => last_failure = Err(error),
            }
        }
        last_failure
    }

    /// Tries the name servers in turn until one answers.
    async fn call_any(&self, request: Request) -> Result<Response> {
        let request = request.with_timeout(self.timeout);
        let first = self.preferred.load(Ordering::Relaxed);
        let mut index = first;
        loop {
            match self.sockets.call(&self.addresses[index], request.clone()).await {
                Err(error) if error.is_temporary() => {
                    index = (index + 1) % self.addresses.len();
                    self.preferred.store(index, Ordering::Relaxed);
                    if index == first {
                        return Err(error);
                    }
                }
                outcome => return outcome,
            }
        }
    }

    fn masters_in<'a>(&self, replica_sets: impl Iterator<Item = &'a BrokerData>) -> Result<Vec<Broker>> {
        let mut masters = Vec::new();
        for set in replica_sets {
            if let Some(address) = set.broker_addrs().get(&MASTER_ID) {
                masters.push(Broker { name: set.broker_name().clone(), address: address.clone() });
            }
        }
        if masters.is_empty() {
            let addresses: Vec<_> = self.addresses.iter().map(CheetahString::as_str).collect();
            return Err(error::unreachable(&addresses.join(","), "no master broker is registered"));
        }
        masters.sort();
        Ok(masters)
    }
}
