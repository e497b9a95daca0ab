//! Durable groups: their start, their `ordered` setting, and what waits for them.
//!
//! A broker creates a group whenever one is named, even to be asked about. So a group counts as declared only once its
//! settings list the topic, and that mark is written after the offsets.

use std::{collections::HashMap, ops::Range};

use anymq_core::{GroupSpec, Result, Start};
use futures::future::try_join_all;
use rocketmq_protocol::code::request_code::RequestCode;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    connection::{Connection, Link},
    error::optional,
    queue::{ALL_TAGS, Broker, Queue},
    request::Request,
    topics::{self, Route},
};

const MARK: &str = "subscriptionDataSet";
const ORDERED: &str = "consumeMessageOrderly";

/// A subscription group as the broker keeps it. Fields that anymq does not know are written back unchanged.
#[derive(Deserialize)]
struct GroupSettings(Map<String, Value>);

impl GroupSettings {
    fn is_marked(&self) -> bool {
        self.0.get(MARK).and_then(Value::as_array).is_some_and(|topics| !topics.is_empty())
    }

    fn is_ordered(&self) -> bool {
        self.0.get(ORDERED) == Some(&Value::Bool(true))
    }
}

struct Group<'a> {
    connection: &'a Connection,
    spec: &'a GroupSpec,
    name: String,
    route: &'a Route,
}

/// Creates a group with its topic, unless it exists, and sees that it has an offset in every queue.
pub(crate) async fn declare(connection: &Connection, spec: &GroupSpec) -> Result<Route> {
    let route = topics::open(connection, spec.topic()).await?;
    Group::new(connection, spec, &route).declare().await?;
    Ok(route)
}

/// The offsets in each queue that an existing group has not passed.
pub(crate) async fn waiting(connection: &Connection, spec: &GroupSpec) -> Result<Vec<(Queue, Range<u64>)>> {
    let route = topics::find(connection, &connection.config.topic_name(spec.topic())).await?;
    let route = route.ok_or_else(|| spec.not_found())?;
    let group = Group::new(connection, spec, &route);
    let committed = group.offsets().await?;
    if committed.iter().all(Option::is_none) && !group.is_listed().await? {
        return Err(spec.not_found());
    }
    let ends = route.ends(&connection.link).await?;
    let firsts = try_join_all(route.readable.iter().map(|queue| queue.first(&connection.link))).await?;
    let ranges = committed.into_iter().zip(firsts).zip(ends).map(|((committed, first), end)| {
        committed.filter(|offset| (first..=end).contains(offset)).unwrap_or(first.min(end))..end
    });
    Ok(route.readable.iter().cloned().zip(ranges).collect())
}

/// The client ids of a group's members.
pub(crate) async fn members(link: &Link, broker: &Broker, group: &str) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Members {
        #[serde(rename = "consumerIdList")]
        ids: Vec<String>,
    }
    let request = Request::new(RequestCode::GetConsumerListByGroup).with("consumerGroup", group);
    match link.call(&broker.address, request).await {
        Err(error) if error.message().contains("no consumer for this group") => Ok(Vec::new()),
        answer => Ok(answer?.json::<Members>()?.ids),
    }
}

/// Deletes a group with its offsets, and the retry topic that the broker makes for it.
pub(crate) async fn delete(connection: &Connection, spec: &GroupSpec) -> Result<()> {
    let name = connection.config.group_name(spec);
    let request =
        Request::new(RequestCode::DeleteSubscriptionGroup).with("groupName", &name).with("cleanOffset", true);
    for broker in topics::brokers(connection).await? {
        if !members(&connection.link, &broker, &name).await?.is_empty() {
            return Err(spec.busy());
        }
        connection.link.call(&broker.address, request.clone()).await?;
    }
    connection.reached.lock().retain(|(group, _), _| *group != name);
    connection.member_ids.lock().remove(&name);
    topics::delete(connection, &format!("%RETRY%{name}")).await
}

impl<'a> Group<'a> {
    fn new(connection: &'a Connection, spec: &'a GroupSpec, route: &'a Route) -> Self {
        Self { connection, spec, name: connection.config.group_name(spec), route }
    }

    async fn declare(&self) -> Result<()> {
        let link = &self.connection.link;
        let offsets = self.offsets().await?;
        let belongs_to_others =
            self.is_foreign() && (offsets.iter().any(Option::is_some) || self.is_listed().await?);
        // The ends are read before the offsets are found missing. Of two processes that declare at once, the later
        // can then only move the start back.
        let ends = match self.spec.start() {
            Start::Latest if offsets.contains(&None) => Some(self.route.ends(link).await?),
            _ => None,
        };
        let settings = try_join_all(self.route.brokers.iter().map(|broker| self.settings(broker))).await?;
        let marked = settings.iter().find(|settings| settings.is_marked());
        if marked.is_some_and(|settings| settings.is_ordered() != self.spec.ordered()) {
            return Err(self.spec.conflict());
        }
        let ends = ends.filter(|_| marked.is_none() && !belongs_to_others);
        let queues = self.route.readable.iter().enumerate();
        try_join_all(
            queues.map(|(index, queue)| self.fix_offset(queue, ends.as_ref().map(|ends| ends[index]))),
        )
        .await?;
        for (broker, GroupSettings(mut fields)) in self
            .route
            .brokers
            .iter()
            .zip(settings)
            .filter(|(_, settings)| !settings.is_marked() && !belongs_to_others)
        {
            let topic =
                json!({ "topic": self.route.name.as_str(), "expressionType": "TAG", "expression": ALL_TAGS });
            fields.extend([(MARK.into(), json!([topic])), (ORDERED.into(), self.spec.ordered().into())]);
            // In a request this field lists changes, not values.
            fields.remove("attributes");
            self.write(broker, &fields.into()).await?;
        }
        Ok(())
    }

    /// Gives a queue without an offset `start`, else its oldest message, and restores commits that the broker forgot.
    async fn fix_offset(&self, queue: &Queue, start: Option<u64>) -> Result<()> {
        let (link, key) = (&self.connection.link, (self.name.clone(), queue.clone()));
        let committed = queue.committed(link, &self.name).await?;
        let reached = self.connection.reached.lock().get(&key).copied();
        let offset = match (committed, start) {
            (None, Some(start)) => Some(start),
            _ if reached > committed && reached <= Some(queue.end(link).await?) => reached,
            (None, None) => Some(queue.first(link).await?),
            (Some(_), _) => None,
        };
        if let Some(offset) = offset {
            queue.commit(link, &self.name, offset).await?;
        }
        self.connection.reached.lock().remove(&key);
        Ok(())
    }

    fn is_foreign(&self) -> bool {
        self.connection.config.foreign_group(self.spec).is_some()
    }

    async fn offsets(&self) -> Result<Vec<Option<u64>>> {
        try_join_all(
            self.route.readable.iter().map(|queue| queue.committed(&self.connection.link, &self.name)),
        )
        .await
    }

    /// Whether the group exists. Reading all groups is the only way to ask that does not create it.
    async fn is_listed(&self) -> Result<bool> {
        #[derive(Deserialize)]
        struct Listing {
            #[serde(rename = "subscriptionGroupTable")]
            groups: HashMap<String, Box<serde_json::value::RawValue>>,
        }
        for broker in &self.route.brokers {
            let request = Request::new(RequestCode::GetAllSubscriptionGroupConfig);
            let listing: Listing = self.connection.link.call(&broker.address, request).await?.json()?;
            let is_marked =
                |text| serde_json::from_str(text).is_ok_and(|settings: GroupSettings| settings.is_marked());
            if listing.groups.get(&self.name).is_some_and(|raw| self.is_foreign() || is_marked(raw.get())) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The group's settings on one broker, where it is created unmarked if it is missing.
    async fn settings(&self, broker: &Broker) -> Result<GroupSettings> {
        let request = Request::new(RequestCode::GetSubscriptionGroupConfig).with("group", &self.name);
        if let Some(answer) = optional(self.connection.link.call(&broker.address, request).await)? {
            return answer.json();
        }
        let fields = Map::from_iter([("groupName".into(), self.name.as_str().into())]);
        self.write(broker, &fields.clone().into()).await?;
        Ok(GroupSettings(fields))
    }

    async fn write(&self, broker: &Broker, settings: &Value) -> Result<()> {
        let request = Request::new(RequestCode::UpdateAndCreateSubscriptionGroup).with_json(settings);
        let written = self.connection.link.call(&broker.address, request).await;
        written.map(drop).map_err(|error| error.context(format_args!("cannot create {}", self.spec)))
    }
}
