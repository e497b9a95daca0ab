//! One socket, shared by many producers or consumers.
//!
//! Callers run on their own tasks. They encode frames into a buffer in the `state`, and leave a channel there for the
//! answer. One task for each connection, the `driver`, writes that buffer and passes on what the broker sends. It
//! runs on the I/O thread, so handlers that block their runtime hold up neither acks nor the answers to pings.
//!
//! - The state has one lock, which is never held across an `await`.
//! - Commands and entries reach the socket in the order in which they were queued.
//! - Acks gather for a moment, but no command overtakes them: closing a consumer would void its later acks.
//! - A connection that has failed stays failed. Every request, send and consumer on it is told, and every later one too.

mod driver;
mod listener;
mod sends;
mod state;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anymq_core::{Result, adapter::Version};
use pulsar::{
    Payload,
    proto::{BaseCommand, CommandPing, MessageIdData, command_lookup_topic_response::LookupType},
};
use tokio::{
    sync::{Semaphore, oneshot},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use self::driver::Shared;
pub(crate) use self::{
    listener::{Deliveries, Delivery, DeliverySender, Listener, Lost, Position, delivery_channel},
    sends::PendingReceipt,
};
use super::{command::command, socket::Socket};
use crate::error;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// The size limit of a broker that announces none.
const DEFAULT_MAX_MESSAGE_BYTES: usize = 5 << 20;

/// How many bytes may await their receipts.
const MAX_UNCONFIRMED_BYTES: usize = 8 << 20;

pub(crate) struct Connection {
    shared: Arc<Shared>,
    next_id: AtomicU64,
    /// One permit for each byte that may still be sent.
    send_window: Arc<Semaphore>,
    max_message_bytes: Option<usize>,
    tells_existence: bool,
    pub(crate) version: Option<Version>,
    _driver: AbortOnDropHandle<()>,
}

impl Connection {
    /// Call it on the I/O thread.
    pub(crate) fn start(socket: Socket) -> Self {
        let shared = Arc::<Shared>::default();
        Self {
            shared: shared.clone(),
            next_id: AtomicU64::new(0),
            send_window: Arc::new(Semaphore::new(MAX_UNCONFIRMED_BYTES)),
            max_message_bytes: socket.max_message_bytes,
            tells_existence: socket.tells_existence,
            version: socket.version,
            _driver: driver::spawn(shared, socket),
        }
    }

    /// The broker's limit for an entry with its metadata.
    pub(crate) fn max_message_bytes(&self) -> usize {
        self.max_message_bytes.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES)
    }

    pub(crate) fn announced_max_bytes(&self) -> Option<usize> {
        self.max_message_bytes
    }

    /// Whether the broker can be asked for a topic's partitions without creating the topic.
    pub(super) fn tells_existence(&self) -> bool {
        self.tells_existence
    }

    pub(crate) fn is_open(&self) -> bool {
        self.shared.state.lock().is_open()
    }

    pub(crate) fn close(&self) {
        self.shared.fail(error::closed());
    }

    pub(crate) async fn ping(&self) -> Result<()> {
        let pong = self.shared.state.lock().expect_pong()?;
        self.send_command(command!(Ping, ping: CommandPing {}));
        self.wait_for(pong).await
    }

    /// A number for a request, a producer or a consumer.
    pub(super) fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// Sends a command without waiting for an answer. On a failed connection it does nothing.
    pub(super) fn send_command(&self, command: impl prost::Message) {
        self.shared.send_command(command);
    }

    /// Sends the command that `build` makes of a request id, and gives the part of the answer that `pick` takes.
    // The command is built here because it is large: as an argument it would be a part of every caller's future.
    pub(super) async fn request<C: prost::Message, T>(
        &self,
        build: impl FnOnce(u64) -> C,
        pick: impl FnOnce(BaseCommand) -> Option<T>,
    ) -> Result<T> {
        let id = self.new_id();
        let answer = self.shared.state.lock().expect_answer(id)?;
        self.send_command(build(id));
        let answer = match self.wait_for(answer).await {
            Ok(answer) => answer,
            Err(error) => {
                self.shared.state.lock().forget_request(id);
                return Err(error);
            }
        };
        // A proxy refuses other requests in this way too.
        if let Some(lookup) =
            answer.lookup_topic_response.as_ref().filter(|lookup| lookup.response() == LookupType::Failed)
        {
            return Err(error::refused(lookup.error(), lookup.message()));
        }
        match &answer.error {
            Some(refusal) => Err(error::refused(refusal.error(), &refusal.message)),
            None => {
                pick(*answer).ok_or_else(|| error::unavailable("Pulsar gave an answer of the wrong kind"))
            }
        }
    }

    async fn wait_for<T>(&self, answer: oneshot::Receiver<T>) -> Result<T> {
        if let Ok(Ok(answer)) = timeout(REQUEST_TIMEOUT, answer).await {
            return Ok(answer);
        }
        self.shared.state.lock().check_open()?;
        Err(error::unavailable("Pulsar did not answer a request"))
    }

    pub(super) fn add_consumer(&self, id: u64, listener: Listener) -> Result<()> {
        self.shared.state.lock().add_consumer(id, listener)
    }

    pub(super) fn remove_consumer(&self, id: u64) {
        self.shared.state.lock().remove_consumer(id);
    }

    pub(super) fn ack(&self, consumer_id: u64, id: MessageIdData) {
        self.shared.ack(consumer_id, id);
    }

    pub(super) fn add_producer(&self, id: u64) -> Result<()> {
        self.shared.state.lock().add_producer(id)
    }

    /// False once the broker has closed the producer, or the connection has failed.
    pub(super) fn has_producer(&self, id: u64) -> bool {
        self.shared.state.lock().has_producer(id)
    }

    pub(super) fn remove_producer(&self, id: u64) {
        self.shared.state.lock().remove_producer(id);
    }

    /// Queues an entry of `size` bytes, as soon as the send window has room for it. After an error it was not sent.
    pub(super) async fn send_entry(
        &self,
        producer_id: u64,
        mut entry: Payload,
        size: usize,
    ) -> Result<PendingReceipt> {
        let bytes = size.min(MAX_UNCONFIRMED_BYTES) as u32;
        let permit = self.send_window.clone().acquire_many_owned(bytes).await.ok();
        self.shared.send_entry(producer_id, &mut entry, permit)
    }
}
