//! One member of a durable group, which keeps reading its share of the queues as members come and go.
//!
//! The first rebalance runs in `join`, and all later ones in the consumer's background task. The invariants:
//!
//! - Members split the queues as RocketMQ's own clients do, so they can share a group with those clients.
//! - A queue changes hands under the broker's lock. Its owner stops fetching, waits for acks, commits and unlocks, and
//!   only then does the next owner read. The one exception is a lock that a dead member has left behind.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anymq_core::{GroupSpec, Result, adapter::run_to_completion};
use futures::future::try_join_all;
use tokio::{
    task::AbortHandle,
    time::{Instant, sleep, timeout},
};

use super::{
    consumer::{ConsumerKind, RocketMqConsumer},
    fetcher::{FetchTasks, Fetcher},
    membership::Membership,
};
use crate::{admin::groups, connection::Connection, protocol::Queue};

/// How often the members are listed when the broker reports no change. That also finds a silent broker.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// How often the membership and the locks are renewed. The broker keeps them for 120 s and 60 s.
const RENEW_INTERVAL: Duration = Duration::from_secs(20);

/// How long the owner of a queue waits for acks before it gives the queue up.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// How long the next owner waits for the lock, which a dead member may still hold.
const LOCK_TIMEOUT: Duration = Duration::from_secs(8);

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Joins a group, and returns once this member reads its share of the queues.
pub(super) async fn join(connection: &Arc<Connection>, spec: &GroupSpec) -> Result<RocketMqConsumer> {
    let route = groups::declare(connection, spec).await?;
    let (fetcher, receiver) = Fetcher::new(connection, spec);
    let membership = Arc::new(Membership::new(fetcher.clone(), route));
    let previous_id = connection.resume.replace_member_id(&fetcher.group, &membership.id);
    // The socket must stay open until the broker has answered, even if the subscribe is given up. A member whose socket
    // closed sooner would be listed, and own queues, for two minutes.
    let joining = membership.clone();
    run_to_completion(async move { joining.register().await }).await?;
    let mut member = Member {
        membership: membership.clone(),
        known_members: Vec::from_iter(previous_id),
        owned: HashMap::new(),
        tasks: FetchTasks::default(),
    };
    member.rebalance().await?;
    Ok(RocketMqConsumer::start(fetcher, receiver, ConsumerKind::Member(membership), member.run()))
}

struct Member {
    membership: Arc<Membership>,
    /// The members as last listed. When one is missing from a later list, this member releases its locks.
    known_members: Vec<String>,
    /// The queues that this member reads, each with its task in `tasks`.
    owned: HashMap<Queue, AbortHandle>,
    tasks: FetchTasks,
}

impl Member {
    async fn run(mut self) -> Result<()> {
        let membership = self.membership.clone();
        let fetcher = &membership.fetcher;
        let mut renewed_at = Instant::now();
        loop {
            tokio::select! {
                error = self.tasks.first_failure() => return Err(error),
                _ = timeout(CHECK_INTERVAL, fetcher.sockets.members_changed()) => {}
            }
            self.rebalance().await?;
            if renewed_at.elapsed() >= RENEW_INTERVAL {
                renewed_at = Instant::now();
                membership.register().await?;
                membership.lock(&fetcher.offsets.assigned()).await?;
                fetcher.connection.check_route_unchanged(&membership.route).await?;
            }
        }
    }

    /// Returns once this member owns exactly its share.
    async fn rebalance(&mut self) -> Result<()> {
        let membership = self.membership.clone();
        let mut first_refusal: Option<Instant> = None;
        loop {
            self.refresh_members().await?;
            let rank = self.known_members.iter().take_while(|id| **id != membership.id).count();
            let share = share(&membership.route.readable, rank, self.known_members.len());

            let surplus: Vec<_> = self.owned.keys().filter(|queue| !share.contains(queue)).cloned().collect();
            if !surplus.is_empty() {
                self.release_queues(&surplus).await?;
            }
            let missing: Vec<_> =
                share.iter().filter(|queue| !self.owned.contains_key(queue)).cloned().collect();
            if missing.is_empty() {
                return Ok(());
            }

            let locked = membership.lock(&missing).await?;
            // A lock is taken to be a dead member's if it is refused for too long, or if a list made after a refusal
            // shows no other member.
            let holder_is_dead = first_refusal
                .is_some_and(|refused| self.known_members.len() == 1 || refused.elapsed() > LOCK_TIMEOUT);
            if holder_is_dead || locked.len() == missing.len() {
                return self.take_queues(missing).await;
            }
            self.take_queues(locked).await?;
            first_refusal.get_or_insert_with(Instant::now);
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Lists the members, and releases the locks of those that have gone.
    async fn refresh_members(&mut self) -> Result<()> {
        let members = self.membership.members().await?;
        for id in &self.known_members {
            if !members.contains(id) {
                self.membership.unlock(id, &self.membership.route.readable).await?;
            }
        }
        self.known_members = members;
        Ok(())
    }

    async fn take_queues(&mut self, queues: Vec<Queue>) -> Result<()> {
        let fetcher = &self.membership.fetcher;
        let reads = queues.iter().map(|queue| queue.committed_offset(&fetcher.sockets, &fetcher.group));
        let offsets = try_join_all(reads).await?;
        for (queue, offset) in queues.into_iter().zip(offsets) {
            // For a pull from 0, the broker moves on to its oldest message.
            let task = self.tasks.start(fetcher, queue.clone(), offset.unwrap_or(0));
            self.owned.insert(queue, task);
        }
        Ok(())
    }

    async fn release_queues(&mut self, queues: &[Queue]) -> Result<()> {
        for queue in queues {
            if let Some(task) = self.owned.remove(queue) {
                task.abort();
            }
        }
        let offsets = &self.membership.fetcher.offsets;
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        while !offsets.is_drained(queues) && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
        }
        offsets.revoke_and_commit(queues).await?;
        self.membership.unlock(&self.membership.id, queues).await
    }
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
