//! Where the queues of a topic are.

use anymq_core::Result;
use cheetah_string::CheetahString;
use futures::future::{join_all, try_join_all};

use crate::protocol::{Broker, Queue, QueueCounts, SocketPool};

/// A topic's brokers and queues, sorted as every RocketMQ client sorts them.
#[derive(Debug)]
pub(crate) struct TopicRoute {
    /// The topic's name on the brokers.
    pub(crate) name: CheetahString,
    pub(crate) brokers: Vec<Broker>,
    pub(crate) readable: Vec<Queue>,
    pub(crate) writable: Vec<Queue>,
}

impl TopicRoute {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.into(), brokers: Vec::new(), readable: Vec::new(), writable: Vec::new() }
    }

    /// Brokers must be added in their sort order.
    pub(crate) fn add_broker(&mut self, broker: Broker, counts: QueueCounts) {
        let queue = |id| Queue { topic: self.name.clone(), broker: broker.clone(), id };
        self.readable.extend((0..counts.readable).map(queue));
        self.writable.extend((0..counts.writable).map(queue));
        self.brokers.push(broker);
    }

    /// The end of each readable queue, past every message that was confirmed before the call.
    pub(crate) async fn end_offsets(&self, sockets: &SocketPool) -> Result<Vec<u64>> {
        join_all(self.brokers.iter().map(|broker| broker.wait_until_indexed(sockets))).await;
        try_join_all(self.readable.iter().map(|queue| queue.end_offset(sockets))).await
    }
}
