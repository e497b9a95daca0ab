//! Writing and sending the replies of one call.

use std::{sync::Arc, time::Duration};

use anymq_core::{QueueMessage, Result};
use bytes::Bytes;
use tokio::time::timeout;

use super::{incoming::Address, state::ServerState};
use crate::{
    calls::client::{PendingCall, find_call},
    calls::envelope::{DmqKind, Envelope, Extension},
    handler::HandlerResult,
    publish::WhenFull,
};

/// The one reply of an invoke, ready to be sent.
pub(super) enum Reply {
    Message(QueueMessage),
    /// The inbox is in this process, and only this call would read the reply there.
    Direct(Arc<PendingCall>, Bytes),
}

pub(super) struct Replier<'a> {
    server: &'a ServerState,
    address: Address,
    /// Tells this run of an idempotent stream from others.
    run: Option<u32>,
}

impl<'a> Replier<'a> {
    pub(super) fn new(server: &'a ServerState, address: Address) -> Self {
        Self { server, address, run: None }
    }

    /// For a stream that may run again, so that its caller can tell which run a chunk is from.
    pub(super) fn with_new_run(self) -> Self {
        Self { run: Some(fastrand::u32(..)), ..self }
    }

    pub(super) fn call_id(&self) -> &str {
        &self.address.id
    }

    /// The one reply of an invoke. One that may be past a limit is always made a message, which refuses it as on a broker.
    pub(super) fn reply(&self, body: Bytes) -> HandlerResult<Reply> {
        let ServerState { cx, options, .. } = self.server;
        let reply = Envelope { body, last_chunk: true, ..self.template() };
        if cx.connection.backend.is_private_inbox(&self.address.inbox)
            && cx.publisher.is_within_limits(reply.most_bytes(), &reply.message_id)
            && options.dialect.check_payload(&reply.body).is_ok()
            && let Some(call) = find_call(&self.address.inbox, &self.address.id)
        {
            return Ok(Reply::Direct(call, reply.body));
        }
        self.prepare_value(reply).map(Reply::Message)
    }

    pub(super) fn chunk(&self, body: Bytes, seq: u64) -> HandlerResult<QueueMessage> {
        self.prepare_value(Envelope { body, seq, ..self.template() })
    }

    /// The marker that follows so many chunks.
    pub(super) fn end_of_stream(&self, chunks: u64) -> HandlerResult<QueueMessage> {
        self.prepare_value(Envelope { seq: chunks, last_chunk: true, ..self.template() })
    }

    /// A failure that follows so many chunks.
    pub(super) fn failure(&self, code: i32, text: &str, chunks: u64) -> Result<QueueMessage> {
        self.prepare(Envelope { seq: chunks, ..self.template() }.into_failure(code, text))
    }

    /// Says that this server is working on the call.
    pub(super) fn acceptance(&self) -> Result<QueueMessage> {
        let mut accepted = Envelope { kind: DmqKind::Accepted, ..self.template() };
        accepted.extension.get_or_insert_default().via.push(self.server.hop.clone());
        self.prepare(accepted)
    }

    pub(super) async fn send(&self, reply: QueueMessage) -> Result<()> {
        let publisher = &self.server.cx.publisher;
        publisher.send_one(&self.address.inbox, &reply, publisher.default_timeout(), WhenFull::Exceed).await
    }

    pub(super) async fn send_all(&self, mut replies: Vec<QueueMessage>) -> Result<()> {
        if replies.len() == 1 {
            return self.send(replies.remove(0)).await;
        }
        let publisher = &self.server.cx.publisher;
        let receipts = publisher
            .send_batch(&self.address.inbox, replies, publisher.default_timeout(), WhenFull::Exceed)
            .await;
        receipts.into_iter().collect()
    }

    /// Tells the caller of a failure, without waiting long for a broker that is away.
    pub(super) async fn fail_briefly(&self, code: i32, text: &str) {
        if let Ok(failure) = self.failure(code, text, 0) {
            _ = timeout(Duration::from_secs(2), self.send(failure)).await;
        }
    }

    /// What all replies of this call have in common.
    fn template(&self) -> Envelope<'_> {
        let address = &self.address;
        // openJiuwen's callers drop a reply that is not from the name they asked for.
        let sender =
            if address.server.is_empty() { self.server.options.dialect.server_id() } else { &address.server };
        let mut reply = Envelope::bare(DmqKind::Reply, &address.id, sender, address.caller());
        reply.extension = self.run.map(|run| Extension { run: Some(run), ..Extension::default() });
        reply
    }

    /// A handler's value that cannot travel becomes the handler's failure.
    fn prepare_value(&self, reply: Envelope<'_>) -> HandlerResult<QueueMessage> {
        let prepared =
            self.server.options.dialect.check_payload(&reply.body).and_then(|()| self.prepare(reply));
        prepared.map_err(|error| error.context("the reply cannot be sent").into())
    }

    fn prepare(&self, reply: Envelope<'_>) -> Result<QueueMessage> {
        self.server.cx.publisher.prepare(reply.wrap(QueueMessage::default().with_persistent(false)))
    }
}
