//! Writing and sending the replies of one call.

use std::time::Duration;

use anymq_core::{QueueMessage, Result, Topic};
use bytes::Bytes;
use tokio::time::timeout;

use super::state::ServerState;
use crate::{
    calls::envelope::{DmqKind, DmqMessage, Extension},
    handler::HandlerResult,
    publish::WhenFull,
};

pub(super) struct Replier<'a> {
    server: &'a ServerState,
    inbox: Topic,
    /// What all replies of this call have in common.
    template: DmqMessage,
}

impl<'a> Replier<'a> {
    pub(super) fn new(server: &'a ServerState, inbox: Topic, request: &DmqMessage) -> Self {
        // openJiuwen's callers drop a reply that is not from the name they asked for.
        let sender = if request.receiver_id.is_empty() {
            server.options.dialect.server_id()
        } else {
            &request.receiver_id
        };
        let mut template = DmqMessage::bare(DmqKind::Reply, &request.message_id, sender, &request.sender_id);
        if server.options.idempotent && request.enable_stream && request.extension.is_some() {
            template.extension = Some(Extension { run: Some(fastrand::u32(..)), ..Extension::default() });
        }
        Self { server, inbox, template }
    }

    pub(super) fn call_id(&self) -> &str {
        self.template.message_id()
    }

    /// The one reply of an invoke.
    pub(super) fn reply(&self, body: Bytes) -> HandlerResult<QueueMessage> {
        self.prepare_value(DmqMessage { body, last_chunk: true, ..self.template.clone() })
    }

    pub(super) fn chunk(&self, body: Bytes, seq: u64) -> HandlerResult<QueueMessage> {
        self.prepare_value(DmqMessage { body, seq, ..self.template.clone() })
    }

    /// The marker that follows so many chunks.
    pub(super) fn end_of_stream(&self, chunks: u64) -> HandlerResult<QueueMessage> {
        self.prepare_value(DmqMessage { seq: chunks, last_chunk: true, ..self.template.clone() })
    }

    /// A failure that follows so many chunks.
    pub(super) fn failure(&self, code: i32, text: &str, chunks: u64) -> Result<QueueMessage> {
        self.prepare(DmqMessage { seq: chunks, ..self.template.clone() }.into_failure(code, text))
    }

    /// Says that this server is working on the call.
    pub(super) fn acceptance(&self) -> Result<QueueMessage> {
        let mut accepted = DmqMessage { kind: DmqKind::Accepted, ..self.template.clone() };
        accepted.extension.get_or_insert_default().via.push(self.server.hop.clone());
        self.prepare(accepted)
    }

    pub(super) async fn send(&self, reply: QueueMessage) -> Result<()> {
        let publisher = &self.server.cx.publisher;
        publisher.send_one(&self.inbox, &reply, publisher.default_timeout(), WhenFull::Exceed).await
    }

    pub(super) async fn send_all(&self, mut replies: Vec<QueueMessage>) -> Result<()> {
        if replies.len() == 1 {
            return self.send(replies.remove(0)).await;
        }
        let publisher = &self.server.cx.publisher;
        let receipts =
            publisher.send_batch(&self.inbox, replies, publisher.default_timeout(), WhenFull::Exceed).await;
        receipts.into_iter().collect()
    }

    /// Tells the caller of a failure, without waiting long for a broker that is away.
    pub(super) async fn fail_briefly(&self, code: i32, text: &str) {
        if let Ok(failure) = self.failure(code, text, 0) {
            _ = timeout(Duration::from_secs(2), self.send(failure)).await;
        }
    }

    /// A handler's value that cannot travel becomes the handler's failure.
    fn prepare_value(&self, reply: DmqMessage) -> HandlerResult<QueueMessage> {
        let prepared =
            self.server.options.dialect.check_payload(&reply.body).and_then(|()| self.prepare(reply));
        prepared.map_err(|error| error.context("the reply cannot be sent").into())
    }

    fn prepare(&self, reply: DmqMessage) -> Result<QueueMessage> {
        self.server.cx.publisher.prepare(reply.wrap(QueueMessage::default().with_persistent(false)))
    }
}
