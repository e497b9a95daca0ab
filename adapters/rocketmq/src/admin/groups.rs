//! Durable groups: their start, their `ordered` setting, and the messages that wait for them.
//!
//! A broker creates a group whenever a request names it, even one that only asks about it. So a group counts as
//! declared only once it has a `mark` or its settings list the topic, and both are written after the offsets.

use anymq_core::{ErrorKind, GroupSpec, Result, Start, TopicKind, adapter::Progress};
use futures::future::{join_all, try_join_all};

use super::{mark, progress::ProgressRecord, topics};
use crate::{
    connection::{Connection, TopicRoute},
    names,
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
    join_all(route.brokers().iter().map(|broker| broker.wait_until_indexed(&connection.sockets))).await;
    unread_on(connection, spec, &route).await
}

/// The same on the topic's route. A message that the broker has just confirmed may be missing.
pub(crate) async fn unread_on(
    connection: &Connection,
    spec: &GroupSpec,
    route: &TopicRoute,
) -> Result<Vec<Unread>> {
    route.require_every_master()?;
    let group = Group::new(connection, spec, route);
    let committed = group.committed_offsets().await?;
    if committed.iter().all(Option::is_none) && !group.exists().await? {
        return Err(spec.not_found());
    }
    let mut unread = group.unread(&committed).await?;
    if let Some(route) = java_retries(connection, spec).await? {
        route.require_every_master()?;
        let retries = Group::new(connection, spec, &route);
        unread.extend(retries.unread(&retries.committed_offsets().await?).await?);
    }
    Ok(unread)
}

/// Where the retries of Java consumers wait, if this is a group that may have had those.
pub(crate) async fn java_retries(connection: &Connection, spec: &GroupSpec) -> Result<Option<TopicRoute>> {
    match connection.config.foreign_group(spec) {
        Some(group) => connection.find_route(&names::retry_topic(&group)).await,
        None => Ok(None),
    }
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
    topics::delete(connection, &names::retry_topic(&name)).await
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
        let marks = self.marks().await?;
        let mark = marks.iter().flatten().next().copied();
        let declared =
            mark.or(settings.iter().find(|settings| settings.lists_topic()).map(GroupSettings::is_ordered));
        if declared.is_some_and(|is_ordered| is_ordered != self.spec.ordered()) {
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
        let was_deleted = is_new && self.has_only_dead_letters().await?;
        let starts = if is_new && !was_deleted { ends } else { None };
        try_join_all(
            self.queues
                .iter()
                .enumerate()
                .map(|(index, queue)| self.ensure_offset(queue, starts.as_ref().map(|starts| starts[index]))),
        )
        .await?;

        if belongs_to_others {
            return Ok(());
        }
        // A slave that has taken over may lack a few offsets too, but not all.
        let has_lost_all = mark.is_none() && !offsets.is_empty() && offsets.iter().all(Option::is_none);
        if was_deleted || (self.spec.rejoining() && has_lost_all) {
            self.spec.report_deleted();
        }
        for ((broker, settings), mark) in self.brokers.iter().zip(settings).zip(marks) {
            if mark.is_none() {
                mark::write(
                    &self.connection.sockets,
                    &self.name,
                    &self.mark_slot(broker),
                    self.spec.ordered(),
                )
                .await?;
            }
            if !settings.lists_topic() && self.connection.release.lists_topics() {
                self.list_topic(broker, settings).await?;
            }
        }
        Ok(())
    }

    /// Whether the group's topic of dead letters exists although its mark does not. That topic is made after the mark.
    async fn has_only_dead_letters(&self) -> Result<bool> {
        let Some(letters) = self.spec.dead_letters().filter(|_| self.spec.topic().is_users()) else {
            return Ok(false);
        };
        let name = self.connection.config.topic_name(letters.topic());
        let has_letters = !self.connection.name_servers.groups_of_topic(&name).await?.is_empty();
        Ok(has_letters && self.marks().await?.iter().all(Option::is_none))
    }

    /// For the processes that know only format version 1.
    async fn list_topic(&self, broker: &Broker, mut settings: GroupSettings) -> Result<()> {
        settings.set_topic(&self.route.name);
        settings.set_ordered(self.spec.ordered());
        match self.write_settings(broker, &settings).await {
            Err(refusal) if refusal.kind() == ErrorKind::Auth => Ok(()),
            outcome => outcome,
        }
    }

    /// What the mark on each broker says of `ordered`.
    async fn marks(&self) -> Result<Vec<Option<bool>>> {
        let read =
            async |broker| mark::read(&self.connection.sockets, &self.name, &self.mark_slot(broker)).await;
        try_join_all(self.brokers.iter().map(read)).await
    }

    fn mark_slot(&self, broker: &Broker) -> Queue {
        self.route.queue(broker, mark::QUEUE_ID)
    }

    async fn unread(&self, committed: &[Option<u64>]) -> Result<Vec<Unread>> {
        let sockets = &self.connection.sockets;
        let unread = self.queues.iter().zip(committed).map(async |(queue, &committed)| {
            let end = queue.end_offset(sockets).await?;
            if committed == Some(end) {
                return Ok(Unread { queue: queue.clone(), start: Progress::at(end), end });
            }
            let first = queue.first_offset(sockets).await?;
            // Before version 5, an offset of 0 cannot be told from none, and it may have a record too.
            let offset = committed.unwrap_or(0);
            let start = if (first..end).contains(&offset) {
                ProgressRecord { sockets, group: &self.name, queue }.read(offset).await
            } else {
                Progress::at(first.min(end))
            };
            Ok(Unread { queue: queue.clone(), start, end })
        });
        try_join_all(unread).await
    }

    /// Gives a queue that has no offset `start`, or else that of its oldest message. It also restores the commits that
    /// the broker forgot in an outage.
    async fn ensure_offset(&self, queue: &Queue, start: Option<u64>) -> Result<()> {
        let sockets = &self.connection.sockets;
        let committed = queue.committed_offset(sockets, &self.name).await?;
        let saved = self.connection.resume.offset(&self.name, queue);
        let was_made_again = match self.connection.resume.last_stored(&self.name, queue) {
            Some(stored_ms) => queue.was_made_after(sockets, stored_ms).await?,
            None => false,
        };
        let offset = if self.if_certain(committed).is_none() && start.is_some() {
            start
        } else if was_made_again {
            self.connection.resume.remove_last_stored(&self.name, queue);
            Some(0)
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
        let offsets =
            try_join_all(self.queues.iter().map(|queue| queue.committed_offset(sockets, &self.name))).await?;
        Ok(offsets.into_iter().map(|offset| self.if_certain(offset)).collect())
    }

    /// An offset, unless it is the 0 that RocketMQ 4 also gives for none.
    fn if_certain(&self, committed: Option<u64>) -> Option<u64> {
        committed.filter(|&offset| offset > 0 || !self.connection.release.is_version_4())
    }

    /// Asks without creating the group. A foreign group need not list its topic.
    async fn exists(&self) -> Result<bool> {
        if self.marks().await?.iter().any(Option::is_some) {
            return Ok(true);
        }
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
        let client = self.client(broker);
        let found = if self.connection.release.is_version_4() {
            client.listed_settings().await?
        } else {
            client.settings().await?
        };
        if let Some(settings) = found {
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
