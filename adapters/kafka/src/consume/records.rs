//! The fetched records of one consumer.
//!
//! The engine's own task takes them from the client's queue, so that they pass through no other thread and no other
//! buffer. The client stops fetching while they are not taken. The reader thread sets the queue up, handles the errors
//! that come among the records, and takes the queue back at the end.

use std::{
    collections::HashMap,
    thread::{self, Thread},
};

use anymq_core::{Error, GroupSpec, Inbound, Result, Token, TopicKind};
use parking_lot::Mutex;
use rdkafka::error::KafkaError;
use tokio::sync::Notify;

use super::{
    member::RecordQueue,
    offsets::{OffsetState, Offsets},
};
use crate::{
    config::{self, BufferSizes, Config},
    mapping,
    protocol::fetched::Fetched,
};

/// About what a message takes beside its payload.
const MESSAGE_BYTES: usize = 512;

pub(super) struct Records {
    state: Mutex<State>,
    /// There may be a record, or a failure.
    ready: Notify,
    /// The thread to unpark when there are errors for it.
    reader: Thread,
    is_inbox: bool,
    sizes: BufferSizes,
}

#[derive(Default)]
struct State {
    /// It keeps the client alive, whose drop blocks, so the reader takes it back.
    queue: Option<RecordQueue>,
    /// `None` unless the consumer is browsing.
    browse_ends: Option<BrowseEnds>,
    errors: Vec<KafkaError>,
    /// Why no more records will come.
    failure: Option<Error>,
}

/// The reader's side.
impl Records {
    /// It must be called on the reader thread.
    pub(super) fn new(config: &Config, spec: &GroupSpec) -> Self {
        Self {
            state: Mutex::default(),
            ready: Notify::new(),
            reader: thread::current(),
            is_inbox: spec.topic().kind() == TopicKind::Inbox,
            sizes: config::buffer_sizes(config, spec.buffer_bytes()),
        }
    }

    pub(super) fn open(&self, queue: RecordQueue, browse_ends: Option<BrowseEnds>) {
        let mut state = self.state.lock();
        state.queue = Some(queue);
        state.browse_ends = browse_ends;
    }

    pub(super) fn wake(&self) {
        self.ready.notify_one();
    }

    pub(super) fn take_errors(&self) -> Vec<KafkaError> {
        std::mem::take(&mut self.state.lock().errors)
    }

    /// Makes every `receive` fail from now on. Only the first error is kept.
    pub(super) fn fail(&self, error: Error) {
        self.state.lock().failure.get_or_insert(error);
        self.wake();
    }

    pub(super) fn take_queue(&self) -> Option<RecordQueue> {
        self.state.lock().queue.take()
    }
}

/// The engine's side.
impl Records {
    /// An empty batch means that browsing has reached the end.
    pub(super) async fn receive(&self, offsets: &Offsets, max: usize) -> Result<Vec<Inbound>> {
        loop {
            match self.try_receive(offsets, max.max(1))? {
                Some(batch) => return Ok(batch),
                None => self.ready.notified().await,
            }
        }
    }

    /// `None` if there is nothing for now.
    fn try_receive(&self, offsets: &Offsets, max: usize) -> Result<Option<Vec<Inbound>>> {
        let State { queue, browse_ends, errors, failure } = &mut *self.state.lock();
        if let Some(failure) = failure {
            return Err(failure.clone());
        }
        // Records are taken and given their tokens under one lock, so that no rebalance comes in between.
        let mut offsets = offsets.lock();
        let mut batch = Vec::new();
        let mut bytes = 0;
        let mut taken = 0;
        while let Some(queue) = queue
            && !offsets.is_rebalancing
            && !browse_ends.as_ref().is_some_and(BrowseEnds::are_reached)
        {
            if taken >= max || bytes >= self.sizes.batch_bytes {
                // The client wakes us only when its queue was empty.
                self.wake();
                break;
            }
            let run = queue.take(self.sizes.run_length.min(max - taken));
            if run.is_empty() {
                break;
            }
            taken += run.len();
            for outcome in run.iter() {
                match outcome {
                    Ok(record) => {
                        if let Some(token) = self.admit(record, &mut offsets, browse_ends.as_mut()) {
                            bytes += record.payload().map_or(0, <[u8]>::len) + MESSAGE_BYTES;
                            batch.push(Inbound::new(mapping::from_record(record), token));
                        }
                    }
                    Err(KafkaError::PartitionEOF(partition)) => {
                        if let Some(ends) = browse_ends
                            && !offsets.awaits_seek(partition)
                        {
                            ends.finish(partition);
                        }
                    }
                    Err(error) => {
                        errors.push(error);
                        self.reader.unpark();
                    }
                }
            }
        }
        let is_finished = browse_ends.as_ref().is_some_and(BrowseEnds::are_reached);
        Ok((!batch.is_empty() || is_finished).then_some(batch))
    }

    /// Notes a record that was taken, and gives its token if the engine should have it.
    fn admit(
        &self,
        record: Fetched<'_>,
        offsets: &mut OffsetState,
        browse_ends: Option<&mut BrowseEnds>,
    ) -> Option<Token> {
        let (partition, offset) = (record.partition(), record.offset());
        let is_in_range = browse_ends.as_ref().is_none_or(|ends| ends.include(partition, offset));
        let token = if is_in_range { offsets.deliver(record) } else { None };
        if offsets.awaits_seek(partition) {
            self.reader.unpark();
        } else if let Some(ends) = browse_ends {
            ends.pass(partition, offset);
        }
        if self.is_inbox && mapping::is_heartbeat(record) {
            offsets.tracker.ack(&token?);
            return None;
        }
        token
    }
}

/// For each partition that a browser has not finished, the offset at which it stops.
pub(super) struct BrowseEnds(pub(super) HashMap<i32, u64>);

impl BrowseEnds {
    fn are_reached(&self) -> bool {
        self.0.is_empty()
    }

    fn finish(&mut self, partition: i32) {
        self.0.remove(&partition);
    }

    fn include(&self, partition: i32, offset: u64) -> bool {
        self.0.get(&partition).is_some_and(|&end| offset < end)
    }

    /// The last record before a partition's end finishes it, and so does any later one.
    fn pass(&mut self, partition: i32, offset: u64) {
        if !self.include(partition, offset + 1) {
            self.finish(partition);
        }
    }
}
