//! One member of a durable group.
//!
//! Members split the queues as RocketMQ's own clients do, so they can share a group with them. A queue changes hands
//! under the broker's lock: its owner lets running work finish, commits and unlocks, and only then does the next read.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anymq_core::{GroupSpec, Result};
use futures::future::try_join_all;
use rocketmq_model::common::message::message_client_id_setter::MessageClientIDSetter;
use rocketmq_protocol::code::request_code::RequestCode;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep, timeout},
};

use crate::{
    connection::Connection,
    consumer::{RocketMqConsumer, Role, first_failure},
    error,
    feed::Feed,
    groups,
    queue::{Broker, Queue},
    request::{Request, Response},
    topics::{self, Route},
};

/// How often the members are listed when the broker reports no change. It also finds a silent broker.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// How often the membership and the locks are renewed. The broker keeps them for 120 s and 60 s.
const RENEW_INTERVAL: Duration = Duration::from_secs(20);

/// How long the owner of a queue waits for acks before it gives the queue up.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// How long the next owner waits for the lock, which a dead member may still hold.
const LOCK_TIMEOUT: Duration = Duration::from_secs(8);

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Joins a group, and returns once this member reads its share of the queues.
pub(crate) async fn join(connection: &Arc<Connection>, spec: &GroupSpec) -> Result<RocketMqConsumer> {
    let route = groups::declare(connection, spec).await?;
    let (feed, receiver) = Feed::new(connection, spec);
    let id = format!("{}@{}", connection.config.client_name, MessageClientIDSetter::create_uniq_id());
    let former = connection.member_ids.lock().insert(feed.group.clone(), id.clone());
    let membership = Arc::new(Membership { feed: feed.clone(), id, route });
    // A task keeps the socket open until the broker has answered, even if this is given up. A member whose socket
    // closed sooner would be listed, and own queues, for two minutes.
    let joining = membership.clone();
    let announced = tokio::spawn(async move { joining.announce().await }).await;
    announced
        .map_err(|error| error::unavailable("joining the group was interrupted").with_source(error))??;
    let mut member = Member {
        membership: membership.clone(),
        members: Vec::from_iter(former),
        owned: HashMap::new(),
        followers: JoinSet::new(),
    };
    member.rebalance().await?;
    Ok(RocketMqConsumer::start(feed, receiver, Role::Member(membership), member.run()))
}

/// What a member says to the brokers.
pub(crate) struct Membership {
    feed: Arc<Feed>,
    id: String,
    route: Route,
}

impl Membership {
    async fn announce(&self) -> Result<()> {
        // Version 0 never replaces the subscription that another kind of client has registered for the group.
        let subscription = json!({ "topic": self.route.name.as_str(), "subString": self.feed.filter, "expressionType": "TAG", "subVersion": 0 });
        let consumer = json!({
            "groupName": self.feed.group,
            "consumeType": "CONSUME_ACTIVELY",
            "messageModel": "CLUSTERING",
            "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET",
            "subscriptionDataSet": [subscription],
        });
        let body = json!({ "clientID": self.id, "consumerDataSet": [consumer], "producerDataSet": [] });
        self.to_each(|_| Request::new(RequestCode::HeartBeat).with_json(&body)).await.map(drop)
    }

    pub(crate) async fn leave(&self) -> Result<()> {
        self.unlock(&self.id, &self.route.readable).await?;
        let request = Request::new(RequestCode::UnregisterClient)
            .with("clientID", &self.id)
            .with("consumerGroup", &self.feed.group);
        self.to_each(|_| request.clone()).await.map(drop)
    }

    /// The ids of all members, sorted. It fails if this member is not among them.
    async fn members(&self) -> Result<Vec<String>> {
        let mut ids = groups::members(&self.feed.link, &self.route.brokers[0], &self.feed.group).await?;
        if !ids.contains(&self.id) {
            return Err(error::unavailable(format!(
                "RocketMQ dropped this member of group '{}'",
                self.feed.group
            )));
        }
        ids.sort();
        Ok(ids)
    }

    /// Locks or renews. Gives the queues that no other member holds.
    async fn lock(&self, queues: &[Queue]) -> Result<Vec<Queue>> {
        #[derive(Deserialize)]
        struct Granted {
            #[serde(rename = "lockOKMQSet", default)]
            queues: Vec<Locked>,
        }
        #[derive(Deserialize)]
        struct Locked {
            #[serde(rename = "queueId")]
            id: u32,
        }
        let answers =
            self.to_each(|broker| self.locks(RequestCode::LockBatchMq, &self.id, broker, queues)).await?;
        let mut locked = Vec::new();
        for (broker, answer) in self.route.brokers.iter().zip(answers) {
            let queue = |Locked { id }| Queue { topic: self.route.name.clone(), broker: broker.clone(), id };
            locked.extend(answer.json::<Granted>()?.queues.into_iter().map(queue));
        }
        Ok(locked)
    }

    async fn unlock(&self, holder: &str, queues: &[Queue]) -> Result<()> {
        self.to_each(|broker| self.locks(RequestCode::UnlockBatchMq, holder, broker, queues)).await.map(drop)
    }

    fn locks(&self, code: RequestCode, holder: &str, broker: &Broker, queues: &[Queue]) -> Request {
        let name = |queue: &Queue| json!({ "topic": queue.topic.as_str(), "brokerName": broker.name.as_str(), "queueId": queue.id });
        let queues: Vec<_> = queues.iter().filter(|queue| queue.broker == *broker).map(name).collect();
        Request::new(code)
            .with_json(&json!({ "consumerGroup": self.feed.group, "clientId": holder, "mqSet": queues }))
    }

    async fn to_each(&self, request: impl Fn(&Broker) -> Request) -> Result<Vec<Response>> {
        let calls =
            self.route.brokers.iter().map(|broker| self.feed.link.call(&broker.address, request(broker)));
        try_join_all(calls).await
    }
}

/// The task that keeps a member's share of the queues.
struct Member {
    membership: Arc<Membership>,
    /// The members as last listed. The locks of one that has gone since are released for it.
    members: Vec<String>,
    owned: HashMap<Queue, AbortHandle>,
    followers: JoinSet<Result<()>>,
}

impl Member {
    async fn run(mut self) -> Result<()> {
        let membership = self.membership.clone();
        let mut renewed = Instant::now();
        loop {
            tokio::select! {
                error = first_failure(&mut self.followers) => return Err(error),
                _ = timeout(CHECK_INTERVAL, membership.feed.link.regrouped.notified()) => {}
            }
            self.rebalance().await?;
            if renewed.elapsed() >= RENEW_INTERVAL {
                renewed = Instant::now();
                membership.announce().await?;
                membership.lock(&membership.feed.assigned()).await?;
                topics::check_unchanged(&membership.feed.connection, &membership.route).await?;
            }
        }
    }

    async fn rebalance(&mut self) -> Result<()> {
        let membership = self.membership.clone();
        let mut refused_since = None;
        loop {
            let members = membership.members().await?;
            for gone in self.members.iter().filter(|id| !members.contains(id)) {
                membership.unlock(gone, &membership.route.readable).await?;
            }
            self.members = members;
            let rank = self.members.iter().take_while(|id| **id != membership.id).count();
            let share = share(&membership.route.readable, rank, self.members.len());
            self.give_up(self.owned.keys().filter(|queue| !share.contains(queue)).cloned().collect()).await?;

            let wanted: Vec<_> =
                share.iter().filter(|queue| !self.owned.contains_key(queue)).cloned().collect();
            if wanted.is_empty() {
                return Ok(());
            }
            let locked = membership.lock(&wanted).await?;
            // A lock that was refused before this member was found alone belongs to a dead one.
            let abandoned = refused_since
                .is_some_and(|since: Instant| self.members.len() == 1 || since.elapsed() > LOCK_TIMEOUT);
            let complete = abandoned || locked.len() == wanted.len();
            self.take(if abandoned { wanted } else { locked }).await?;
            if complete {
                return Ok(());
            }
            refused_since.get_or_insert_with(Instant::now);
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn take(&mut self, queues: Vec<Queue>) -> Result<()> {
        let feed = &self.membership.feed;
        let offsets =
            try_join_all(queues.iter().map(|queue| queue.committed(&feed.link, &feed.group))).await?;
        for (queue, offset) in queues.into_iter().zip(offsets) {
            // The broker moves a pull from 0 on to its oldest message.
            let offset = offset.unwrap_or(0);
            feed.assign(&queue, offset);
            self.owned.insert(queue.clone(), self.followers.spawn(feed.clone().follow(queue, offset)));
        }
        Ok(())
    }

    async fn give_up(&mut self, queues: Vec<Queue>) -> Result<()> {
        if queues.is_empty() {
            return Ok(());
        }
        let feed = &self.membership.feed;
        queues.iter().filter_map(|queue| self.owned.remove(queue)).for_each(|follower| follower.abort());
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        while !feed.is_drained(&queues) && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
        }
        let _turn = feed.committing.lock().await;
        let positions = feed.revoke(&queues);
        try_join_all(positions.iter().map(|(queue, offset)| queue.commit(&feed.link, &feed.group, *offset)))
            .await?;
        self.membership.unlock(&self.membership.id, &queues).await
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
