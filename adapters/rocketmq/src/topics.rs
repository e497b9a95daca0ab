//! Finding, creating and deleting topics.
//!
//! Name servers learn of a change late, and forget a broker's topics while it is down. So they are only asked where
//! the brokers are, and the brokers are asked what they have.

use std::{collections::HashMap, time::Duration};

use anymq_core::{Result, Settings, Topic, TopicKind, adapter::RoundRobin};
use cheetah_string::CheetahString;
use futures::future::{join_all, try_join_all};
use rocketmq_protocol::{
    code::request_code::RequestCode,
    protocol::{
        body::broker_body::cluster_info::ClusterInfo,
        route::{route_data_view::BrokerData, topic_route_data::TopicRouteData},
    },
};
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    connection::{Connection, Link},
    error::{self, optional},
    queue::{Broker, Queue},
    request::Request,
};

const MASTER: u64 = 0;
const READABLE: u32 = 4;
const WRITABLE: u32 = 2;

/// How long [`Route::ends`] waits for a broker to index what it has confirmed.
const INDEX_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a running consumer spends on looking its topic up again.
const RECHECK_TIMEOUT: Duration = Duration::from_secs(1);

/// Where a topic's queues are, sorted as every RocketMQ client sorts them.
#[derive(Debug, Default)]
pub(crate) struct Route {
    pub(crate) name: CheetahString,
    pub(crate) brokers: Vec<Broker>,
    pub(crate) readable: Vec<Queue>,
    pub(crate) writable: Vec<Queue>,
    pub(crate) turns: RoundRobin,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layout {
    read_queue_nums: u32,
    write_queue_nums: u32,
    perm: u32,
}

impl Route {
    /// The end of each readable queue, past every message that was confirmed before the call.
    pub(crate) async fn ends(&self, link: &Link) -> Result<Vec<u64>> {
        join_all(self.brokers.iter().map(|broker| indexed(link, broker))).await;
        try_join_all(self.readable.iter().map(|queue| queue.end(link))).await
    }

    fn add(&mut self, broker: Broker, layout: &Layout) {
        let queues = |permission, count| {
            let ids = 0..if layout.perm & permission == 0 { 0 } else { count };
            ids.map(|id| Queue { topic: self.name.clone(), broker: broker.clone(), id })
        };
        self.readable.extend(queues(READABLE, layout.read_queue_nums));
        self.writable.extend(queues(WRITABLE, layout.write_queue_nums));
        self.brokers.push(broker);
    }
}

/// A broker confirms a message some milliseconds before its queue shows it. This waits those out, if the user may
/// read the broker's statistics.
async fn indexed(link: &Link, broker: &Broker) -> Option<()> {
    #[derive(Deserialize)]
    struct Statistics {
        table: HashMap<String, String>,
    }
    let (deadline, mut goal) = (Instant::now() + INDEX_TIMEOUT, None);
    while Instant::now() < deadline {
        let answer =
            link.call(&broker.address, Request::new(RequestCode::GetBrokerRuntimeInfo)).await.ok()?;
        let table = answer.json::<Statistics>().ok()?.table;
        let number = |name| table.get(name)?.parse::<i64>().ok();
        let written = number("commitLogMaxOffset")?;
        if written - number("dispatchBehindBytes")? >= *goal.get_or_insert(written) {
            break;
        }
        sleep(Duration::from_millis(2)).await;
    }
    Some(())
}

/// Every master that the name servers know: at least one.
pub(crate) async fn brokers(connection: &Connection) -> Result<Vec<Broker>> {
    let answer = connection.ask(Request::new(RequestCode::GetBrokerClusterInfo)).await?;
    let cluster =
        ClusterInfo::decode(&answer.body()).map_err(|_| error::unreadable("the list of brokers"))?;
    masters(connection, cluster.broker_addr_table.iter().flat_map(HashMap::values))
}

fn masters<'a>(connection: &Connection, sets: impl Iterator<Item = &'a BrokerData>) -> Result<Vec<Broker>> {
    let master = |set: &BrokerData| {
        Some(Broker { name: set.broker_name().clone(), address: set.broker_addrs().get(&MASTER)?.clone() })
    };
    let mut brokers: Vec<_> = sets.filter_map(master).collect();
    if brokers.is_empty() {
        return Err(error::unreachable(
            &connection.config.name_servers.to_string(),
            "no master broker is registered",
        ));
    }
    brokers.sort();
    Ok(brokers)
}

/// The topic with this physical name, if it exists.
pub(crate) async fn find(connection: &Connection, name: &str) -> Result<Option<Route>> {
    let listed = connection.ask(Request::new(RequestCode::GetRouteinfoByTopic).with("topic", name)).await;
    let candidates = match optional(listed)? {
        Some(answer) => {
            let listed =
                TopicRouteData::decode(&answer.body()).map_err(|_| error::unreadable("the route"))?;
            masters(connection, listed.broker_datas.iter())?
        }
        None => brokers(connection).await?,
    };
    let mut route = Route { name: name.into(), ..Route::default() };
    for broker in candidates {
        let request = Request::new(RequestCode::GetTopicConfig).with("topic", name);
        if let Some(answer) = optional(connection.link.call(&broker.address, request).await)? {
            route.add(broker, &answer.json()?);
        }
    }
    Ok((!route.brokers.is_empty()).then_some(route))
}

/// Finds a topic, or creates it if that is allowed.
pub(crate) async fn open(connection: &Connection, topic: &Topic) -> Result<Route> {
    let name = connection.config.topic_name(topic);
    if let Some(route) = find(connection, &name).await? {
        return Ok(route);
    }
    let mut brokers = match topic.kind() {
        TopicKind::Plain if !connection.config.create_topics => return Err(Settings::missing_topic(&name)),
        _ => brokers(connection).await?,
    };
    if topic.kind() != TopicKind::Plain {
        brokers.truncate(1);
    }
    let queues = connection.config.queues(topic).into();
    let layout = Layout { read_queue_nums: queues, write_queue_nums: queues, perm: READABLE | WRITABLE };
    let request = Request::new(RequestCode::UpdateAndCreateTopic)
        .with("topic", &name)
        .with("defaultTopic", &name)
        .with("readQueueNums", queues)
        .with("writeQueueNums", queues)
        .with("perm", layout.perm)
        .with("topicFilterType", "SINGLE_TAG")
        .with("order", false);
    let mut route = Route { name: name.as_str().into(), ..Route::default() };
    for broker in brokers {
        let created = connection.link.call(&broker.address, request.clone()).await;
        created.map_err(|error| error.context(format_args!("cannot create topic '{name}'")))?;
        route.add(broker, &layout);
    }
    Ok(route)
}

/// Deletes the topic with this physical name, and all offsets in it.
pub(crate) async fn delete(connection: &Connection, name: &str) -> Result<()> {
    for broker in find(connection, name).await?.unwrap_or_default().brokers {
        connection
            .link
            .call(&broker.address, Request::new(RequestCode::DeleteTopicInBroker).with("topic", name))
            .await?;
    }
    connection.reached.lock().retain(|(_, queue), _| queue.topic != name);
    connection.tell_all(Request::new(RequestCode::DeleteTopicInNamesrv).with("topic", name)).await
}

/// Fails, so that the engine subscribes again, once a topic has other queues. Name servers that are down change
/// nothing.
pub(crate) async fn check_unchanged(connection: &Connection, route: &Route) -> Result<()> {
    match timeout(RECHECK_TIMEOUT, find(connection, &route.name)).await {
        Ok(Ok(Some(now))) if now.readable != route.readable => {
            Err(error::unavailable(format!("the queues of topic '{}' have changed", route.name)))
        }
        _ => Ok(()),
    }
}
