//! The least that a Kafka consumer must do for what anymq promises a handler.
//!
//! - A handler owns its `Delivery`, and may keep it. A borrowed record would hold on to its whole fetch, so each is copied into
//!   one buffer. The key and the user's headers stay unread there.
//! - anymq's own headers give the id, and say whether the message has expired, is due, and is meant for this group.
//! - A handler's panic is caught.
//! - The offsets are stored once for each run of records.
//!
//! It runs the handler in the task that receives, and has no retries, concurrency, order, hand-overs, pauses or telemetry.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
};

use anyhow::{Result, ensure};
use futures::{FutureExt, StreamExt};
use rdkafka::{
    Message,
    consumer::{Consumer, StreamConsumer},
    message::{BorrowedMessage, Headers},
};

use crate::{
    client::Handler,
    message::{ANYMQ_EXPIRES_AT, ANYMQ_ID, now_ms},
    plan::GROUP,
};

/// The most records in a run. They take a few milliseconds, so a commit lags little behind.
const RUN: usize = 2000;

pub async fn handle(consumer: &StreamConsumer, topic: &str, handler: Handler) -> Result<()> {
    let mut records = consumer.stream();
    let mut last_by_partition = Vec::<Option<i64>>::new();
    while let Some(first) = records.next().await {
        let ready = std::iter::from_fn(|| records.next().now_or_never().flatten());
        for record in std::iter::once(first).chain(ready).take(RUN) {
            let record = record?;
            let message = Owned::copy(&record)?;
            if message.may_run() {
                let attempt = AssertUnwindSafe(|| handler(message.id(), message.payload()));
                ensure!(catch_unwind(attempt).is_ok(), "the handler panicked");
            }
            let partition = record.partition() as usize;
            last_by_partition.resize(last_by_partition.len().max(partition + 1), None);
            last_by_partition[partition] = Some(record.offset());
        }
        for (partition, last) in last_by_partition.iter_mut().enumerate() {
            if let Some(offset) = last.take() {
                consumer.store_offset(topic, partition as i32, offset)?;
            }
        }
    }
    Ok(())
}

#[derive(Default)]
struct Owned {
    /// The payload, the key and the headers.
    bytes: Vec<u8>,
    payload_len: usize,
    id: Option<Range<usize>>,
    expires_at_ms: Option<u64>,
    deliver_at_ms: Option<u64>,
    is_for_another_group: bool,
}

impl Owned {
    fn copy(record: &BorrowedMessage<'_>) -> Result<Self> {
        let payload = record.payload().unwrap_or_default();
        let bytes = Vec::with_capacity(payload.len() + 256);
        let mut owned = Self { bytes, payload_len: payload.len(), ..Self::default() };
        owned.bytes.extend_from_slice(payload);
        owned.bytes.extend_from_slice(record.key().unwrap_or_default());
        for header in record.headers().iter().flat_map(|headers| headers.iter()) {
            owned.add_header(header.key, header.value.unwrap_or_default())?;
        }
        Ok(owned)
    }

    fn add_header(&mut self, name: &str, value: &[u8]) -> Result<()> {
        const EXPIRES_AT: &str = ANYMQ_EXPIRES_AT.0;
        self.bytes.extend_from_slice(name.as_bytes());
        let start = self.bytes.len();
        self.bytes.extend_from_slice(value);
        match name {
            ANYMQ_ID => self.id = Some(start..start + str::from_utf8(value)?.len()),
            EXPIRES_AT => self.expires_at_ms = Some(str::from_utf8(value)?.parse()?),
            "anymq-deliver-at" => self.deliver_at_ms = Some(str::from_utf8(value)?.parse()?),
            "anymq-only-group" => self.is_for_another_group = value != GROUP.as_bytes(),
            _ => {}
        }
        Ok(())
    }

    fn id(&self) -> Option<&[u8]> {
        self.id.clone().map(|id| &self.bytes[id])
    }

    fn payload(&self) -> &[u8] {
        &self.bytes[..self.payload_len]
    }

    fn may_run(&self) -> bool {
        !self.is_for_another_group
            && self.expires_at_ms.is_none_or(|at| at > now_ms())
            && self.deliver_at_ms.is_none_or(|at| at <= now_ms())
    }
}
