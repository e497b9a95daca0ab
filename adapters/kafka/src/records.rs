//! The fetched records of one consumer. The engine's own task takes them from the client, so that they pass through no
//! other thread and no other buffer. The client stops fetching while they are not taken.

use std::{
    collections::HashMap,
    thread::{self, Thread},
    time::Duration,
};

use anymq_core::{Error, Inbound, Result};
use parking_lot::Mutex;
use rdkafka::{Message, consumer::base_consumer::PartitionQueue, error::KafkaError};
use tokio::sync::Notify;

use crate::{inbox, ledger::Ledger, mapping, rebalance::Context};

/// The bytes at which a batch is full.
const BATCH_BYTES: usize = 4 << 20;

pub(crate) struct Records {
    state: Mutex<State>,
    /// There may be a record, or a failure.
    ready: Notify,
    /// It judges the errors that come among the records.
    reader: Thread,
    is_inbox: bool,
}

#[derive(Default)]
struct State {
    /// It keeps the client alive, whose drop blocks, so the reader takes it back.
    queue: Option<PartitionQueue<Context>>,
    /// When browsing: where each partition that is not finished ends.
    ends: Option<HashMap<i32, u64>>,
    errors: Vec<KafkaError>,
    /// Why no more will come.
    failure: Option<Error>,
}

/// The reader's side.
impl Records {
    pub(crate) fn new(is_inbox: bool) -> Self {
        Self { state: Mutex::default(), ready: Notify::new(), reader: thread::current(), is_inbox }
    }

    pub(crate) fn open(&self, queue: PartitionQueue<Context>, ends: Option<HashMap<i32, u64>>) {
        let mut state = self.state.lock();
        (state.queue, state.ends) = (Some(queue), ends);
    }

    pub(crate) fn wake(&self) {
        self.ready.notify_one();
    }

    pub(crate) fn errors(&self) -> Vec<KafkaError> {
        std::mem::take(&mut self.state.lock().errors)
    }

    /// The first reason counts.
    pub(crate) fn fail(&self, why: Error) {
        self.state.lock().failure.get_or_insert(why);
        self.wake();
    }

    pub(crate) fn take_queue(&self) -> Option<PartitionQueue<Context>> {
        self.state.lock().queue.take()
    }
}

/// The engine's side.
impl Records {
    pub(crate) async fn receive(&self, ledger: &Ledger, max: usize) -> Result<Vec<Inbound>> {
        loop {
            match self.take(ledger, max)? {
                Some(batch) => return Ok(batch),
                None => self.ready.notified().await,
            }
        }
    }

    /// None if there is nothing for now.
    fn take(&self, ledger: &Ledger, max: usize) -> Result<Option<Vec<Inbound>>> {
        let State { queue, ends, errors, failure } = &mut *self.state.lock();
        failure.clone().map_or(Ok(()), Err)?;
        let (mut batch, mut bytes, mut polls) = (Vec::new(), 0, 0);
        let is_over = |ends: &Option<HashMap<_, _>>| ends.as_ref().is_some_and(HashMap::is_empty);
        while let Some(queue) = queue.as_ref().filter(|_| !is_over(ends)) {
            if polls == max.max(1) || bytes >= BATCH_BYTES {
                // The client wakes us only when its queue was empty.
                self.wake();
                break;
            }
            polls += 1;
            // Under one lock, so that a record never gets the lease of a later assignment.
            let mut book = ledger.book();
            let record = match (!book.is_rebalancing).then(|| queue.poll(Duration::ZERO)).flatten() {
                None => break,
                Some(Ok(record)) => record,
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    ends.iter_mut().for_each(|ends| _ = ends.remove(&partition));
                    continue;
                }
                Some(Err(error)) => {
                    errors.push(error);
                    self.reader.unpark();
                    continue;
                }
            };
            let is_wanted = match ends {
                Some(ends) => is_within(ends, record.partition(), record.offset() as u64),
                None => !(self.is_inbox && inbox::is_heartbeat(&record)),
            };
            if is_wanted && let Some(token) = book.deliver(&record) {
                drop(book);
                bytes += record.payload_len();
                batch.push(Inbound::new(mapping::from_record(&record), token));
            }
        }
        Ok((!batch.is_empty() || is_over(ends)).then_some(batch))
    }
}

fn is_within(ends: &mut HashMap<i32, u64>, partition: i32, offset: u64) -> bool {
    let Some(&end) = ends.get(&partition) else { return false };
    if offset + 1 >= end {
        ends.remove(&partition);
    }
    offset < end
}
