//! Durable groups: their start, their `ordered` setting, and the messages that wait for them.
//!
//! A broker creates a group whenever a request names it, even one that only asks about it. So a group counts as
//! declared only once its settings list the topic, and the topic is written there after the offsets.

use anymq_core::{GroupSpec, Result, Start, TopicKind, adapter::Progress};
use futures::future::{join_all, try_join_all};

use super::{progress::ProgressRecord, topics};
use crate::{
    connection::{Connection, TopicRoute},
    protocol::{Broker, GroupClient, GroupSettings, Queue},
};

/// Creates a group with its topic, unless it exists, and makes sure that it has an offset in every queue that can be reached.
pub(crate) async fn declare(connection: &Connection, spec: &GroupSpec) -> Result<TopicRoute> {
    let route = topics::find_or_create(connection, spec.topic()).await?;
    // Dead letters are read from the oldest on, so no member need wait for their broker.
    if spec.topic().kind() != TopicKind::DeadLetters || route.outage().is_none() {
        route.require_a_master()?;
        Group::new(connection, spec, &route).declare().await?;
    }
    Ok(route)
}

/// What a group has still to read in one queue.
pub(crate) struct Unread {
    pub(crate) queue: Queue,
    pub(crate) start: Progress,
    pub(crate) end: u64,
}

impl Unread {
    pub(crate) fn count(&self) -> u64 {
        self.end.saturating_sub(self.start.position() + self.start.finished_count())
    }
}

/// What a group that exists has still to read, for each queue.
pub(crate) async fn unread(connection: &Connection, spec: &GroupSpec) -> Result<Vec<Unread>> {
    let route = connection.find_route(&connection.config.topic_name(spec.topic())).await?;
    let route = route.ok_or_else(|| spec.not_found())?;
    route.require_every_master()?;
    let group = Group::new(connection, spec, &route);
    let committed = group.committed_offsets().await?;
    if committed.iter().all(Option::is_none) && !group.exists().await? {
        return Err(spec.not_found());
    }
    let ends = route.end_offsets(&connection.sockets).await?;
    let firsts =
        try_join_all(group.queues.iter().map(|queue| queue.first_offset(&connection.sockets))).await?;
    let unread = group.queues.iter().enumerate().map(async |(index, queue)| {
        let (first, end) = (firsts[index], ends[index]);
        let start = match committed[index] {
            Some(offset) if (first..end).contains(&offset) => {
                ProgressRecord { sockets: &connection.sockets, group: &group.name, queue }.read(offset).await
            }
            Some(offset) if offset == end => Progress::at(end),
            _ => Progress::at(first.min(end)),
        };
        Unread { queue: queue.clone(), start, end }
    });
    Ok(join_all(unread).await)
}

/// Deletes a group with its offsets, and the retry topic that the broker makes for it.
pub(super) async fn delete(connection: &Connection, spec: &GroupSpec) -> Result<()> {
    let name = connection.config.group_name(spec);
    for broker in connection.name_servers.masters().await? {
        let client = GroupClient::new(&connection.sockets, &broker, &name);
        if !client.members().await?.is_empty() {
            return Err(spec.busy());
        }
        client.delete().await?;
    }
    connection.resume.forget_group(&name);
    topics::delete(connection, &format!("%RETRY%{name}")).await
}

/// One group, on those brokers of its topic that can be reached.
struct Group<'a> {
    connection: &'a Connection,
    spec: &'a GroupSpec,
    name: String,
    route: &'a TopicRoute,
    brokers: Vec<Broker>,
    queues: Vec<Queue>,
}

impl<'a> Group<'a> {
    fn new(connection: &'a Connection, spec: &'a GroupSpec, route: &'a TopicRoute) -> Self {
        let name = connection.config.group_name(spec);
        Self { connection, spec, name, route, brokers: route.brokers(), queues: route.readable() }
    }

    async fn declare(&self) -> Result<()> {
        let offsets = self.committed_offsets().await?;
        // Another application's group keeps its settings, and reads a queue without an offset from the start.
        let belongs_to_others =
            self.is_foreign() && (offsets.iter().any(Option::is_some) || self.exists().await?);
        // The ends are read before `ensure_offset` finds an offset missing. Of two processes that declare at once, the
        // later can then only move the start back.
        let ends = match self.spec.start() {
            Start::Latest if offsets.contains(&None) => {
                Some(self.route.end_offsets(&self.connection.sockets).await?)
            }
            _ => None,
        };
        let settings =
            try_join_all(self.brokers.iter().map(|broker| self.read_or_create_settings(broker))).await?;
        let declared = settings.iter().find(|settings| settings.lists_topic());
        if declared.is_some_and(|settings| settings.is_ordered() != self.spec.ordered()) {
            return Err(self.spec.conflict());
        }

        // A slave that has taken over may not have heard of the group, but a member that it interrupted has.
        let is_new =
            declared.is_none() && !belongs_to_others && !self.connection.resume.has_offsets(&self.name);
        if is_new {
            // Only the broker that is away may know the group, and starting at the end would then skip its messages.
            self.route
                .require_every_master()
                .map_err(|error| error.context("a new group needs every broker"))?;
        }
        let starts = if is_new { ends } else { None };
        try_join_all(
            self.queues
                .iter()
                .enumerate()
                .map(|(index, queue)| self.ensure_offset(queue, starts.as_ref().map(|starts| starts[index]))),
        )
        .await?;

        for (broker, mut settings) in self.brokers.iter().zip(settings) {
            if !settings.lists_topic() && !belongs_to_others {
                settings.set_topic(&self.route.name);
                settings.set_ordered(self.spec.ordered());
                self.write_settings(broker, &settings).await?;
            }
        }
        Ok(())
    }

    /// Gives a queue that has no offset `start`, or else that of its oldest message. It also restores the commits that
    /// the broker forgot in an outage.
    async fn ensure_offset(&self, queue: &Queue, start: Option<u64>) -> Result<()> {
        let sockets = &self.connection.sockets;
        let committed = queue.committed_offset(sockets, &self.name).await?;
        let saved = self.connection.resume.offset(&self.name, queue);
        let offset = if committed.is_none() && start.is_some() {
            start
        } else if saved > committed && saved <= Some(queue.end_offset(sockets).await?) {
            saved
        } else if committed.is_none() {
            Some(queue.first_offset(sockets).await?)
        } else {
            None
        };
        if let Some(offset) = offset {
            queue.commit(sockets, &self.name, offset).await?;
        }
        self.connection.resume.remove_offset(&self.name, queue);
        Ok(())
    }

    /// Whether the configuration gives this group's name on the broker.
    fn is_foreign(&self) -> bool {
        self.connection.config.foreign_group(self.spec).is_some()
    }

    async fn committed_offsets(&self) -> Result<Vec<Option<u64>>> {
        let sockets = &self.connection.sockets;
        try_join_all(self.queues.iter().map(|queue| queue.committed_offset(sockets, &self.name))).await
    }

    /// Asks without creating the group. A foreign group need not list its topic.
    async fn exists(&self) -> Result<bool> {
        for broker in &self.brokers {
            if let Some(settings) = self.client(broker).listed_settings().await?
                && (self.is_foreign() || settings.lists_topic())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A group that this creates does not list its topic yet.
    async fn read_or_create_settings(&self, broker: &Broker) -> Result<GroupSettings> {
        if let Some(settings) = self.client(broker).settings().await? {
            return Ok(settings);
        }
        let settings = GroupSettings::new(&self.name);
        self.write_settings(broker, &settings).await?;
        Ok(settings)
    }

    async fn write_settings(&self, broker: &Broker, settings: &GroupSettings) -> Result<()> {
        let written = self.client(broker).write_settings(settings).await;
        written.map_err(|error| error.context(format_args!("cannot create {}", self.spec)))
    }

    fn client<'b>(&'b self, broker: &'b Broker) -> GroupClient<'b> {
        GroupClient::new(&self.connection.sockets, broker, &self.name)
    }
}
