//! The requests about one group on one broker: its settings, its members and their locks.

use std::collections::HashMap;

use anymq_core::{Result, adapter::OptionalExt};
use rocketmq_protocol::code::request_code::RequestCode;
use serde::Deserialize;
use serde_json::{Map, Value, json, value::RawValue};

use super::{
    broker::Broker,
    pool::SocketPool,
    queue::{ALL_TAGS, Queue},
    request::{Request, Response},
};

const TOPICS: &str = "subscriptionDataSet";
const ORDERED: &str = "consumeMessageOrderly";

/// A subscription group as the broker keeps it. Fields that anymq does not know are written back unchanged.
#[derive(Default, Deserialize)]
pub(crate) struct GroupSettings(Map<String, Value>);

impl GroupSettings {
    /// The broker fills in its defaults for all but the name.
    pub(crate) fn new(group: &str) -> Self {
        Self(Map::from_iter([("groupName".into(), group.into())]))
    }

    pub(crate) fn lists_topic(&self) -> bool {
        self.0.get(TOPICS).and_then(Value::as_array).is_some_and(|topics| !topics.is_empty())
    }

    pub(crate) fn is_ordered(&self) -> bool {
        self.0.get(ORDERED) == Some(&Value::Bool(true))
    }

    pub(crate) fn set_topic(&mut self, topic: &str) {
        let subscription = json!({ "topic": topic, "expressionType": "TAG", "expression": ALL_TAGS });
        self.0.insert(TOPICS.into(), json!([subscription]));
    }

    pub(crate) fn set_ordered(&mut self, ordered: bool) {
        self.0.insert(ORDERED.into(), ordered.into());
    }
}

/// The settings of every group on a broker, by name.
pub(crate) async fn all_groups(
    sockets: &SocketPool,
    broker: &Broker,
) -> Result<HashMap<String, Box<RawValue>>> {
    #[derive(Deserialize)]
    struct Listing {
        #[serde(rename = "subscriptionGroupTable")]
        groups: HashMap<String, Box<RawValue>>,
    }
    let response =
        sockets.call(&broker.address, Request::new(RequestCode::GetAllSubscriptionGroupConfig)).await?;
    Ok(response.json::<Listing>()?.groups)
}

/// The names of the groups that have members or offsets in a topic.
pub(crate) async fn groups_reading(
    sockets: &SocketPool,
    broker: &Broker,
    topic: &str,
) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Readers {
        #[serde(rename = "groupList")]
        groups: Vec<String>,
    }
    let request = Request::new(RequestCode::QueryTopicConsumeByWho).with("topic", topic);
    Ok(sockets.call(&broker.address, request).await?.json::<Readers>()?.groups)
}

#[derive(Clone, Copy)]
pub(crate) struct GroupClient<'a> {
    sockets: &'a SocketPool,
    broker: &'a Broker,
    group: &'a str,
}

impl<'a> GroupClient<'a> {
    pub(crate) fn new(sockets: &'a SocketPool, broker: &'a Broker, group: &'a str) -> Self {
        Self { sockets, broker, group }
    }

    /// The group's settings. A broker with `autoCreateSubscriptionGroup` creates a missing group for this request.
    pub(crate) async fn settings(self) -> Result<Option<GroupSettings>> {
        let request = Request::new(RequestCode::GetSubscriptionGroupConfig).with("group", self.group);
        match self.call(request).await.optional()? {
            Some(response) => response.json().map(Some),
            None => Ok(None),
        }
    }

    /// The group's settings, from the list of all groups. That is the only way to ask that creates no group.
    pub(crate) async fn listed_settings(self) -> Result<Option<GroupSettings>> {
        let groups = all_groups(self.sockets, self.broker).await?;
        Ok(groups.get(self.group).map(|raw| serde_json::from_str(raw.get()).unwrap_or_default()))
    }

    /// Creates the group, or replaces its settings.
    pub(crate) async fn write_settings(self, settings: &GroupSettings) -> Result<()> {
        let mut fields = settings.0.clone();
        // In a request this field lists changes, not values.
        fields.remove("attributes");
        let request = Request::new(RequestCode::UpdateAndCreateSubscriptionGroup).with_json(&fields.into());
        self.call(request).await.map(drop)
    }

    /// Deletes the group with its offsets.
    pub(crate) async fn delete(self) -> Result<()> {
        let request = Request::new(RequestCode::DeleteSubscriptionGroup)
            .with("groupName", self.group)
            .with("cleanOffset", true)
            // RocketMQ 4 has this name for it.
            .with("removeOffset", true);
        self.call(request).await.map(drop)
    }

    /// The client ids of the members.
    pub(crate) async fn members(self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Members {
            #[serde(rename = "consumerIdList")]
            ids: Vec<String>,
        }
        let request = Request::new(RequestCode::GetConsumerListByGroup).with("consumerGroup", self.group);
        match self.call(request).await.optional()? {
            Some(response) => Ok(response.json::<Members>()?.ids),
            None => Ok(Vec::new()),
        }
    }

    /// Adds a member, or renews it. The broker drops it when the socket closes.
    ///
    /// Each topic has its filter. The broker removes any other from the group, also for its other members.
    pub(crate) async fn register(self, member: &str, topics: &[(&str, &str)]) -> Result<()> {
        // Version 0 never replaces the subscription that another kind of client has registered for the group.
        let subscription = |(topic, filter): &(&str, &str)| json!({ "topic": topic, "subString": filter, "expressionType": "TAG", "subVersion": 0 });
        let consumer = json!({
            "groupName": self.group,
            "consumeType": "CONSUME_ACTIVELY",
            "messageModel": "CLUSTERING",
            "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET",
            "subscriptionDataSet": Vec::from_iter(topics.iter().map(subscription)),
        });
        let body = json!({ "clientID": member, "consumerDataSet": [consumer], "producerDataSet": [] });
        self.call(Request::new(RequestCode::HeartBeat).with_json(&body)).await.map(drop)
    }

    pub(crate) async fn unregister(self, member: &str) -> Result<()> {
        let request = Request::new(RequestCode::UnregisterClient)
            .with("clientID", member)
            .with("consumerGroup", self.group);
        self.call(request).await.map(drop)
    }

    /// Takes or renews the locks on those of `queues` that are on this broker. Gives the ones that no other member holds.
    pub(crate) async fn lock(self, member: &str, queues: &[Queue]) -> Result<Vec<Queue>> {
        #[derive(Deserialize)]
        struct Granted {
            #[serde(rename = "lockOKMQSet", default)]
            locks: Vec<Lock>,
        }
        #[derive(Deserialize)]
        struct Lock {
            #[serde(rename = "queueId")]
            queue_id: u32,
            topic: String,
        }
        let granted: Granted =
            self.call(self.lock_request(RequestCode::LockBatchMq, member, queues)).await?.json()?;
        let is_granted = |queue: &&Queue| {
            queue.broker == *self.broker
                && granted
                    .locks
                    .iter()
                    .any(|lock| lock.queue_id == queue.id && lock.topic == queue.topic.as_str())
        };
        Ok(queues.iter().filter(is_granted).cloned().collect())
    }

    /// Releases the locks that `member` holds on those of `queues` that are on this broker. Any client may ask for that.
    pub(crate) async fn unlock(self, member: &str, queues: &[Queue]) -> Result<()> {
        self.call(self.lock_request(RequestCode::UnlockBatchMq, member, queues)).await.map(drop)
    }

    fn lock_request(self, code: RequestCode, member: &str, queues: &[Queue]) -> Request {
        let broker = self.broker.name.as_str();
        let queues: Vec<_> = queues
            .iter()
            .filter(|queue| queue.broker == *self.broker)
            .map(|queue| json!({ "topic": queue.topic.as_str(), "brokerName": broker, "queueId": queue.id }))
            .collect();
        Request::new(code)
            .with_json(&json!({ "consumerGroup": self.group, "clientId": member, "mqSet": queues }))
    }

    async fn call(self, request: Request) -> Result<Response> {
        self.sockets.call(&self.broker.address, request).await
    }
}
