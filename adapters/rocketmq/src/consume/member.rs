//! One member of a durable group, which keeps reading its share of one master's queues as members come and go.
//!
//! A rebalance is a series of short steps in the consumer's background task, so the other queues are read and the
//! membership is renewed however long it takes. The invariants:
//!
//! - Members split the queues of all replica groups as RocketMQ's own clients do, so they can share a group with those clients.
//! - A queue changes hands under the broker's lock. Its owner stops fetching, lets running attempts end, commits and
//!   unlocks, and only then does the next owner read. The one exception is a lock that a dead member has left behind.
//! - An owner that waits for attempts, or that reads past a dead member's lock, claims the queue (`claims`). Nobody takes a
//!   queue that a listed member claims.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anymq_core::{
    GroupSpec, Result,
    adapter::{Progress, next_check},
};
use futures::future::try_join_all;
use parking_lot::Mutex;
use rocketmq_model::common::message::message_client_id_setter::MessageClientIDSetter;
use tokio::{
    sync::watch,
    task::AbortHandle,
    time::{Instant, timeout_at},
};

use super::{
    claims,
    consumer::{ConsumerKind, RocketMqConsumer},
    fetcher::{FetchTasks, Fetcher},
    membership::Membership,
};
use crate::{
    admin::{groups, progress::ProgressRecord},
    connection::{Connection, TopicRoute},
    error,
    protocol::{Broker, Queue},
};

/// How long subscribing waits for this member's share. Nothing is missed if that takes longer.
const JOIN_WAIT: Duration = Duration::from_secs(3);

/// How often the members are listed when the broker reports no change. That also finds a silent broker.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// The pause between the steps of a rebalance. It grows with the time that the rebalance has taken.
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// How often the membership and the locks are renewed. The broker keeps them for 120 s and 60 s.
const RENEW_INTERVAL: Duration = Duration::from_secs(20);

/// How long the owner of a queue waits for running attempts in an unordered group. An ordered one has no limit.
const UNORDERED_DRAIN_LIMIT: Duration = Duration::from_secs(2);

/// How long the next owner waits for the lock of a queue that nobody claims, which a dead member may still hold. In a joined
/// group it waits for as long as there are other members, since Java's consumers claim nothing.
const LOCK_TIMEOUT: Duration = Duration::from_secs(8);

/// How long a member may lack a part of its share before that is a stall.
const STALL_AFTER: Duration = Duration::from_secs(12);

/// Who a member is, on every master.
pub(super) struct Identity {
    id: String,
    /// The id under which this `Mq` last joined the group.
    previous_id: Option<String>,
}

impl Identity {
    pub(super) fn new(connection: &Connection, spec: &GroupSpec) -> Self {
        let id = format!(
            "{}@{}",
            connection.config.settings.client_name(),
            MessageClientIDSetter::create_uniq_id()
        );
        let previous_id = connection.resume.replace_member_id(&connection.config.group_name(spec), &id);
        Self { id, previous_id }
    }
}

/// Joins a group on one master of its topic, and returns once this member reads its share of the queues there, or has waited
/// for it long enough. `routes` follows the whole topic.
pub(super) async fn join(
    connection: &Arc<Connection>,
    spec: &GroupSpec,
    identity: &Identity,
    master: &Broker,
    routes: watch::Receiver<TopicRoute>,
) -> Result<RocketMqConsumer> {
    let route = routes.borrow().clone();
    let (fetcher, receiver) = Fetcher::new(connection, spec);
    let mut membership = Membership {
        fetcher: fetcher.clone(),
        id: identity.id.clone(),
        master: master.clone(),
        topic: route.name.clone(),
        queues: route.readable(),
    };
    let known_members = Vec::from_iter(identity.previous_id.clone());

    // The socket must stay open until the broker has answered, even if the subscribe is given up. A member whose socket
    // closed sooner would be listed, and own queues, for two minutes.
    let joining = async move {
        membership.register().await?;
        // The broker makes that topic as a member registers.
        let java_retries = groups::java_retries(&fetcher.connection, &fetcher.spec).await?;
        membership.queues.extend(java_retries.iter().flat_map(TopicRoute::readable));
        membership.queues.retain(|queue| queue.broker == membership.master);
        let membership = Arc::new(membership);
        let mut member = Member {
            membership: membership.clone(),
            is_ordered: fetcher.spec.ordered(),
            routes,
            route,
            java_retries,
            known_members,
            reading: HashMap::new(),
            draining: HashMap::new(),
            awaited: HashMap::new(),
            unlocked: Vec::new(),
            unsettled_since: None,
            stall: Arc::default(),
            tasks: FetchTasks::default(),
        };
        let deadline = Instant::now() + JOIN_WAIT;
        member.rebalance().await?;
        while member.unsettled_since.is_some() && Instant::now() < deadline {
            member.pause().await?;
            member.rebalance().await?;
        }
        let kind = ConsumerKind::Member { membership, stall: member.stall.clone() };
        Ok(RocketMqConsumer::start(fetcher, receiver, kind, member.run()))
    };
    connection.runtime.run_to_completion(joining).await
}

struct Member {
    membership: Arc<Membership>,
    is_ordered: bool,
    routes: watch::Receiver<TopicRoute>,
    /// The latest route that had this master's replica group. A name server that has just started may lack it.
    route: TopicRoute,
    /// The topic in which the retries of a joined group's Java consumers wait.
    java_retries: Option<TopicRoute>,
    /// The members as last listed. When one is missing from a later list, this member releases its locks.
    known_members: Vec<String>,
    /// The queues that this member reads, each with its task in `tasks`.
    reading: HashMap<Queue, AbortHandle>,
    /// The queues that it is giving up, each with the time at which it recalled their messages.
    draining: HashMap<Queue, Instant>,
    /// The queues of its share that it could not take yet.
    awaited: HashMap<Queue, Wait>,
    /// The queues that it owns while a dead member still has their locks.
    unlocked: Vec<Queue>,
    /// Since when it has not owned exactly its share.
    unsettled_since: Option<Instant>,
    stall: Arc<Mutex<Option<String>>>,
    tasks: FetchTasks,
}

struct Wait {
    since: Instant,
    /// Since when the lock has been refused although no member claimed the queue.
    refused_since: Option<Instant>,
}

impl Member {
    async fn run(mut self) -> Result<()> {
        let mut renew_at = next_check(RENEW_INTERVAL);
        loop {
            self.pause().await?;
            self.rebalance().await?;
            if Instant::now() >= renew_at {
                renew_at = next_check(RENEW_INTERVAL);
                self.renew().await?;
            }
        }
    }

    /// Waits until the next step is due. It fails if a queue cannot be read.
    async fn pause(&mut self) -> Result<()> {
        let due = match self.unsettled_since {
            Some(since) => Instant::now() + (since.elapsed() / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            None => next_check(CHECK_INTERVAL),
        };
        tokio::select! {
            error = self.tasks.first_failure() => Err(error),
            _ = timeout_at(due, self.membership.fetcher.sockets.members_changed()) => Ok(()),
        }
    }

    async fn renew(&mut self) -> Result<()> {
        let membership = &self.membership;
        membership.register().await?;
        if let Ok(Some(route)) =
            groups::java_retries(&membership.fetcher.connection, &membership.fetcher.spec).await
        {
            self.java_retries = Some(route);
        }
        let owned = membership.fetcher.offsets.assigned();
        let granted = membership.lock(&membership.id, &owned).await?;
        self.unlocked.retain(|queue| !granted.contains(queue));
        // Its lock has run out while this process stood still, and another member has taken it.
        match owned.iter().find(|queue| !granted.contains(queue) && !self.unlocked.contains(queue)) {
            Some(lost) => Err(error::unavailable(format!(
                "another member has locked queue {} of this one's share",
                lost.id
            ))),
            None => Ok(()),
        }
    }

    /// This member's part of its master's queues.
    fn find_share(&mut self) -> Vec<Queue> {
        let Membership { id, master, queues, .. } = &*self.membership;
        let latest = self.routes.borrow();
        if latest.shards.iter().any(|shard| shard.group == master.name) {
            self.route.clone_from(&latest);
        }
        let rank = self.known_members.iter().take_while(|member| *member != id).count();
        let mut ours = Vec::new();
        // Each topic is divided by itself.
        for route in [Some(&self.route), self.java_retries.as_ref()].into_iter().flatten() {
            let mut all = Vec::new();
            for shard in &route.shards {
                all.extend((0..shard.counts.readable).map(|queue| (&route.name, &shard.group, queue)));
            }
            ours.extend_from_slice(share(&all, rank, self.known_members.len()));
        }
        queues
            .iter()
            .filter(|queue| ours.contains(&(&queue.topic, &master.name, queue.id)))
            .cloned()
            .collect()
    }

    /// Takes one step towards owning exactly this member's share. It waits for nothing but the broker's answers.
    async fn rebalance(&mut self) -> Result<()> {
        let membership = self.membership.clone();
        self.refresh_members().await?;
        let share = &self.find_share();

        for (queue, task) in self.reading.extract_if(|queue, _| !share.contains(queue)) {
            task.abort();
            membership.fetcher.offsets.recall(&queue);
            self.draining.insert(queue, Instant::now());
        }
        self.release_drained().await?;

        // A queue that has come back to the share while it drains is given up first, and then taken anew.
        let is_missing =
            |queue: &&Queue| !self.reading.contains_key(queue) && !self.draining.contains_key(queue);
        let missing: Vec<_> = share.iter().filter(is_missing).cloned().collect();
        self.awaited.retain(|queue, _| missing.contains(queue));
        if !missing.is_empty() {
            self.take_free(missing).await?;
        }
        self.renew_claims().await?;

        let is_settled = self.draining.is_empty() && self.awaited.is_empty();
        self.unsettled_since = if is_settled { None } else { self.unsettled_since.or(Some(Instant::now())) };
        *self.stall.lock() = self.find_stall(share);
        Ok(())
    }

    /// Lists the members, and releases the locks of those that have gone.
    async fn refresh_members(&mut self) -> Result<()> {
        let members = self.membership.members().await?;
        for id in &self.known_members {
            if !members.contains(id) {
                self.membership.release(id, &self.membership.queues).await?;
            }
        }
        self.known_members = members;
        Ok(())
    }

    /// Gives up the draining queues that need no more time.
    async fn release_drained(&mut self) -> Result<()> {
        let offsets = &self.membership.fetcher.offsets;
        let drained = self.draining.extract_if(|queue, recalled_at| {
            offsets.is_idle(queue) || (!self.is_ordered && recalled_at.elapsed() >= UNORDERED_DRAIN_LIMIT)
        });
        let drained: Vec<_> = drained.map(|(queue, _)| queue).collect();
        if drained.is_empty() {
            return Ok(());
        }
        self.unlocked.retain(|queue| !drained.contains(queue));
        offsets.hand_over(&drained).await?;
        self.membership.release(&self.membership.id, &drained).await
    }

    /// Takes those of these queues that no live member holds.
    async fn take_free(&mut self, missing: Vec<Queue>) -> Result<()> {
        let membership = self.membership.clone();
        let claimed = membership.claimed_by_others(&self.known_members, &missing).await?;
        let unclaimed: Vec<_> = missing.iter().filter(|queue| !claimed.contains(queue)).cloned().collect();
        let mut taken = membership.lock(&membership.id, &unclaimed).await?;
        let Fetcher { connection, spec, .. } = &*membership.fetcher;
        let timeout =
            if connection.config.foreign_group(spec).is_some() { Duration::MAX } else { LOCK_TIMEOUT };
        for queue in missing {
            if taken.contains(&queue) {
                continue;
            }
            let now = Instant::now();
            let wait = self.awaited.entry(queue.clone()).or_insert(Wait { since: now, refused_since: None });
            match wait.refused_since {
                _ if claimed.contains(&queue) => wait.refused_since = None,
                None => wait.refused_since = Some(now),
                // A lock is taken to be a dead member's if it is refused for too long, or if a list made after a refusal
                // shows no other member.
                Some(refused) if self.known_members.len() == 1 || refused.elapsed() > timeout => {
                    self.unlocked.push(queue.clone());
                    taken.push(queue);
                }
                Some(_) => {}
            }
        }
        self.start_reading(taken).await
    }

    async fn start_reading(&mut self, queues: Vec<Queue>) -> Result<()> {
        let fetcher = &self.membership.fetcher;
        let starts = try_join_all(queues.iter().map(|queue| find_start(fetcher, queue))).await?;
        for (queue, start) in queues.into_iter().zip(starts) {
            let task = self.tasks.start(fetcher, queue.clone(), &start);
            self.awaited.remove(&queue);
            self.reading.insert(queue, task);
        }
        Ok(())
    }

    /// This is repeated at each step, since a claim is refused at the moment when another member asks about it.
    async fn renew_claims(&self) -> Result<()> {
        let membership = &self.membership;
        let claimed: Vec<_> = self.draining.keys().chain(&self.unlocked).cloned().collect();
        membership.lock(&membership.id, &claims::of(&membership.id, &claimed)).await.map(drop)
    }

    fn find_stall(&self, share: &[Queue]) -> Option<String> {
        let is_overdue = |since: &Instant| since.elapsed() > STALL_AFTER;
        let whose = if self.awaited.values().any(|wait| is_overdue(&wait.since)) {
            "another member"
        } else if share.iter().filter_map(|queue| self.draining.get(queue)).any(is_overdue) {
            "this member"
        } else {
            return None;
        };
        Some(format!(
            "a RocketMQ queue of this member's share is not read until the running handlers of {whose} end; make \
             them shorter, or set `handler_timeout`"
        ))
    }
}

/// Where a queue's last owner has stopped.
async fn find_start(fetcher: &Fetcher, queue: &Queue) -> Result<Progress> {
    let (sockets, group) = (&fetcher.sockets, &fetcher.group);
    // For a pull from 0, the broker moves on to its oldest message.
    let committed = queue.committed_offset(sockets, group).await?.unwrap_or(0);
    Ok(ProgressRecord { sockets, group, queue }.take(committed).await)
}

/// The share of the member with this rank, by the rule that RocketMQ's clients use unless told otherwise.
fn share<T>(queues: &[T], rank: usize, members: usize) -> &[T] {
    let start = |rank: usize| rank * (queues.len() / members) + rank.min(queues.len() % members);
    &queues[start(rank)..start(rank + 1)]
}

#[cfg(test)]
mod tests {
    use cheetah_string::CheetahString;
    use rocketmq_client_rust::{AllocateMessageQueueAveragely, AllocateMessageQueueStrategy};
    use rocketmq_model::common::message::message_queue::MessageQueue;

    use super::*;

    #[test]
    fn shares_are_those_of_rocketmqs_own_clients() {
        for (queues, members) in (1..10).flat_map(|queues| (1..10).map(move |members| (queues, members))) {
            let queues: Vec<_> = (0..queues).map(|id| MessageQueue::from_parts("t", "b", id)).collect();
            let ids: Vec<CheetahString> = (0..members).map(|rank| rank.to_string().into()).collect();
            for (rank, id) in ids.iter().enumerate() {
                let theirs = AllocateMessageQueueAveragely.allocate(&"g".into(), id, &queues, &ids).unwrap();
                assert_eq!(share(&queues, rank, members), theirs);
            }
        }
    }
}
