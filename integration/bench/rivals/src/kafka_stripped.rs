//! The least that a Kafka consumer must do for what `docs/delivery.md` promises a handler.
//!
//! - An async handler owns its message, which is also kept for another attempt. A borrowed record would hold on to its whole
//!   fetch, so each is copied into one buffer. The key and the user's headers stay unread there.
//! - anymq's own headers give the id, and say whether the message has expired, is due, and is meant for this group.
//! - A handler's panic is caught.
//! - Each offset is tracked until its ack, since later messages go on while one waits for a retry.
//!
//! It runs the handler in the task that receives, and has no concurrency, order, hand-overs, pauses or telemetry.

use std::{collections::VecDeque, ops::Range, panic::AssertUnwindSafe, sync::Arc};

use anyhow::{Result, ensure};
use futures::{FutureExt, StreamExt};
use rdkafka::{
    Message,
    consumer::{Consumer, StreamConsumer},
    message::{BorrowedMessage, Headers},
};

use crate::{
    client::Handler,
    message::{ANYMQ_ID, now_ms},
    plan::GROUP,
};

pub async fn handle(consumer: &StreamConsumer, handler: Handler) -> Result<()> {
    let mut records = consumer.stream();
    let mut unacked_by_partition = Vec::<VecDeque<i64>>::new();
    while let Some(record) = records.next().await {
        let record = record?;
        let partition = record.partition() as usize;
        unacked_by_partition.resize_with(unacked_by_partition.len().max(partition + 1), VecDeque::new);
        let unacked = &mut unacked_by_partition[partition];
        unacked.push_back(record.offset());

        let message = Arc::new(Owned::copy(&record)?);
        if message.may_run() {
            let attempt = AssertUnwindSafe(attempt(message.clone(), &handler));
            ensure!(attempt.catch_unwind().await.is_ok(), "the handler panicked");
        }
        if unacked.pop_front_if(|oldest| *oldest == record.offset()).is_some() {
            consumer.store_offset_from_message(&record)?;
        }
    }
    Ok(())
}

async fn attempt(message: Arc<Owned>, handler: &Handler) {
    handler(message.id.clone().map(|id| &message.bytes[id]), &message.bytes[..message.payload_len]);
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
        self.bytes.extend_from_slice(name.as_bytes());
        let start = self.bytes.len();
        self.bytes.extend_from_slice(value);
        match name {
            ANYMQ_ID => self.id = Some(start..start + str::from_utf8(value)?.len()),
            "anymq-expires-at" => self.expires_at_ms = Some(str::from_utf8(value)?.parse()?),
            "anymq-deliver-at" => self.deliver_at_ms = Some(str::from_utf8(value)?.parse()?),
            "anymq-only-group" => self.is_for_another_group = value != GROUP.as_bytes(),
            _ => {}
        }
        Ok(())
    }

    fn may_run(&self) -> bool {
        !self.is_for_another_group
            && self.expires_at_ms.is_none_or(|at| at > now_ms())
            && self.deliver_at_ms.is_none_or(|at| at <= now_ms())
    }
}
