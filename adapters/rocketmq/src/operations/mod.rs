//! Listing, looking at and moving groups. Reading a queue joins no group.

mod list;

use std::{collections::HashMap, sync::Arc};

use anymq_core::{
    Figures, GroupSpec, Listing, Operations, Position, Purpose, QueueMessage, Result, Scope, Topic,
    adapter::OptionalExt, async_trait, now_ms,
};
use futures::{
    StreamExt, TryStreamExt,
    future::{join_all, try_join_all},
    stream,
};

use crate::{
    admin::{
        groups::{self, Unread},
        progress::ProgressRecord,
    },
    connection::{Connection, TopicRoute},
    mapping,
    protocol::{ALL_TAGS, Frame, GroupClient},
};

const GROUPS_AT_ONCE: usize = 32;

pub(crate) struct Operator(pub(crate) Arc<Connection>);

#[async_trait]
impl Operations for Operator {
    async fn list(&self, scope: &Scope) -> Result<Listing> {
        list::list(&self.0, scope.topic()).await
    }

    async fn inspect(&self, groups: &[GroupSpec], purpose: Purpose) -> Result<Vec<Option<Figures>>> {
        let connection = &*self.0;
        if purpose != Purpose::Watch {
            let masters = connection.name_servers.masters().await?;
            join_all(masters.iter().map(|master| master.wait_until_indexed(&connection.sockets))).await;
        }
        let mut finding = HashMap::new();
        for spec in groups {
            finding.entry(spec.topic()).or_insert_with(|| self.route_of(spec.topic()));
        }
        let finding: Vec<_> = finding.into_values().collect();
        let routes: HashMap<_, _> =
            stream::iter(finding).buffer_unordered(GROUPS_AT_ONCE).try_collect().await?;
        let asking: Vec<_> =
            groups.iter().map(|spec| self.figures(spec, routes[spec.topic()].as_ref(), purpose)).collect();
        stream::iter(asking).buffered(GROUPS_AT_ONCE).try_collect().await
    }

    async fn peek(&self, spec: &GroupSpec, count: usize) -> Result<Vec<QueueMessage>> {
        let unread = groups::unread(&self.0, spec).await?;
        let group = self.0.config.group_name(spec);
        let heads = try_join_all(unread.iter().map(|unread| self.head(&group, unread, count))).await?;
        let mut frames: Vec<_> = heads.into_iter().flatten().collect();
        frames.sort_by_key(|frame| (frame.store_timestamp, frame.commit_log_offset));
        Ok(frames.iter().take(count).map(|frame| mapping::from_native(frame, now_ms())).collect())
    }

    async fn seek(&self, spec: &GroupSpec, to: Position) -> Result<()> {
        let sockets = &self.0.sockets;
        let unread = groups::unread(&self.0, spec).await?;
        let group = self.0.config.group_name(spec);
        if self.members(&group, &unread).await? > 0 {
            return Err(spec.busy());
        }
        let offsets = try_join_all(unread.iter().map(|unread| self.offset_of(&group, unread, to))).await?;
        self.0.resume.forget_group(&group);
        for (Unread { queue, start, .. }, offset) in unread.iter().zip(offsets) {
            ProgressRecord { sockets, group: &group, queue }.take(start.position()).await;
            queue.commit(sockets, &group, offset).await?;
        }
        Ok(())
    }
}

impl Operator {
    async fn route_of<'a>(&self, topic: &'a Topic) -> Result<(&'a Topic, Option<TopicRoute>)> {
        Ok((topic, self.0.find_route(&self.0.config.topic_name(topic)).await?))
    }

    async fn figures(
        &self,
        spec: &GroupSpec,
        route: Option<&TopicRoute>,
        purpose: Purpose,
    ) -> Result<Option<Figures>> {
        let Some(route) = route else { return Ok(None) };
        let Some(unread) = groups::unread_on(&self.0, spec, route).await.optional()? else { return Ok(None) };
        let mut figures = Figures::default();
        figures.backlog = Some(unread.iter().map(Unread::count).sum());
        if !spec.topic().is_users() {
            return Ok(Some(figures));
        }
        let group = self.0.config.group_name(spec);
        figures.members = Some(self.members(&group, &unread).await?);
        figures.unacked = (figures.members == Some(0) || figures.backlog == Some(0)).then_some(0);
        figures.published = Some(unread.iter().map(|unread| unread.end).sum());
        if purpose == Purpose::Watch {
            let behind = unread.iter().filter(|unread| unread.count() > 0);
            let times = behind.map(|Unread { queue, start, .. }| {
                queue.stored_ms(&self.0.sockets, &group, start.position())
            });
            figures.oldest_ms = try_join_all(times).await?.into_iter().flatten().min();
        }
        Ok(Some(figures))
    }

    /// A member joins on every broker of the topic.
    async fn members(&self, group: &str, unread: &[Unread]) -> Result<u64> {
        let Some(Unread { queue, .. }) = unread.first() else { return Ok(0) };
        let mut ids = GroupClient::new(&self.0.sockets, &queue.broker, group).members().await?;
        ids.sort();
        ids.dedup();
        Ok(ids.len() as u64)
    }

    /// The first unfinished messages of one queue: `count` or a few more, if it has that many.
    async fn head(&self, group: &str, unread: &Unread, count: usize) -> Result<Vec<Frame>> {
        let mut frames = Vec::new();
        let mut offset = unread.start.position();
        while frames.len() < count && offset < unread.end {
            let pulled = unread.queue.pull(&self.0.sockets, group, ALL_TAGS, offset).await?;
            frames.extend(
                pulled
                    .frames
                    .into_iter()
                    .filter(|frame| !unread.start.is_finished(frame.queue_offset as u64)),
            );
            offset = if pulled.next > offset { pulled.next } else { unread.end };
        }
        Ok(frames)
    }

    async fn offset_of(&self, group: &str, Unread { queue, end, .. }: &Unread, to: Position) -> Result<u64> {
        let sockets = &self.0.sockets;
        let time = match to {
            Position::Earliest => return queue.first_offset(sockets).await,
            Position::Latest => return Ok(*end),
            Position::At(time) => time,
        };
        // Older brokers give the nearest message, which may lie before the time.
        let offset = queue.offset_at(sockets, time.try_into().unwrap_or(i64::MAX)).await?;
        let is_early = queue.stored_ms(sockets, group, offset).await?.is_some_and(|stored| stored < time);
        Ok(offset + u64::from(is_early))
    }
}
