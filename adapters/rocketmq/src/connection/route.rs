//! Where the queues of a topic are.

use anymq_core::{Error, Result};
use cheetah_string::CheetahString;
use futures::future::{join_all, try_join_all};

use crate::protocol::{Broker, Queue, QueueCounts, SocketPool};

/// A topic's replica groups, sorted as every RocketMQ client sorts them.
#[derive(Clone, Debug)]
pub(crate) struct TopicRoute {
    /// The topic's name on the brokers.
    pub(crate) name: CheetahString,
    /// At least one.
    pub(crate) shards: Vec<Shard>,
}

/// The queues that one replica group has of a topic.
#[derive(Clone, Debug)]
pub(crate) struct Shard {
    pub(crate) group: CheetahString,
    pub(crate) counts: QueueCounts,
    /// The master, or why it cannot be reached. The queues still count then, so that no key moves to another.
    pub(crate) master: Result<Broker>,
    pub(crate) has_slaves: bool,
}

impl Shard {
    pub(crate) fn on(master: Broker, counts: QueueCounts) -> Self {
        Self { group: master.name.clone(), counts, master: Ok(master), has_slaves: false }
    }
}

impl TopicRoute {
    /// The masters that can be reached.
    pub(crate) fn brokers(&self) -> Vec<Broker> {
        self.shards.iter().filter_map(|shard| shard.master.clone().ok()).collect()
    }

    /// The readable queues that can be reached.
    pub(crate) fn readable(&self) -> Vec<Queue> {
        let mut queues = Vec::new();
        for shard in &self.shards {
            if let Ok(master) = &shard.master {
                queues.extend((0..shard.counts.readable).map(|id| self.queue(master, id)));
            }
        }
        queues
    }

    pub(crate) fn queue(&self, master: &Broker, id: u32) -> Queue {
        Queue { topic: self.name.clone(), broker: master.clone(), id }
    }

    /// The part that one replica group has.
    pub(crate) fn only(&self, shard: &Shard) -> Self {
        Self { name: self.name.clone(), shards: vec![shard.clone()] }
    }

    /// Why a master cannot be reached, if one cannot.
    pub(crate) fn outage(&self) -> Option<Error> {
        self.shards.iter().find_map(|shard| shard.master.clone().err())
    }

    pub(crate) fn require_every_master(&self) -> Result<()> {
        self.outage().map_or(Ok(()), Err)
    }

    pub(crate) fn require_a_master(&self) -> Result<()> {
        if self.shards.iter().any(|shard| shard.master.is_ok()) {
            Ok(())
        } else {
            self.require_every_master()
        }
    }

    /// The end of each [readable](Self::readable) queue, past every message that was confirmed before the call.
    pub(crate) async fn end_offsets(&self, sockets: &SocketPool) -> Result<Vec<u64>> {
        join_all(self.brokers().iter().map(|broker| broker.wait_until_indexed(sockets))).await;
        try_join_all(self.readable().iter().map(|queue| queue.end_offset(sockets))).await
    }
}
