//! The task that owns a connection's socket. It reads, writes and checks that the broker is alive, until one fails.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anymq_core::{Error, Result, settings::CredentialSource};
use bytes::BytesMut;
use parking_lot::Mutex;
use pulsar::{
    Payload,
    proto::{CommandAuthResponse, CommandPing, CommandPong, MessageIdData},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::{Notify, OwnedSemaphorePermit},
    time::sleep,
};
use tokio_util::task::AbortOnDropHandle;

use super::{sends::PendingReceipt, state::State};
use crate::{
    error,
    protocol::{
        command::command,
        socket::{Socket, read_frame, token_login},
    },
};

/// A broker that has sent nothing for this long is pinged.
const PING_INTERVAL: Duration = Duration::from_secs(3);

/// After so many pings without any frame from the broker, the connection fails.
const MAX_UNANSWERED_PINGS: u32 = 4;

/// How long an ack waits for others to share its frame.
const ACK_LINGER: Duration = Duration::from_millis(2);

/// A write buffer up to this size is used again.
const MAX_REUSED_BYTES: usize = 1 << 20;

/// What the task shares with callers: the state, and the signals that wake the task when that changes.
#[derive(Default)]
pub(super) struct Shared {
    pub(super) state: Mutex<State>,
    frame_queued: Notify,
    ack_queued: Notify,
    failed: Notify,
}

impl Shared {
    pub(super) fn send_command(&self, command: impl prost::Message) {
        self.state.lock().queue_command(&command);
        self.frame_queued.notify_one();
    }

    pub(super) fn send_entry(
        &self,
        producer_id: u64,
        entry: &mut Payload,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Result<PendingReceipt> {
        let receipt = self.state.lock().queue_entry(producer_id, entry, permit)?;
        self.frame_queued.notify_one();
        Ok(receipt)
    }

    pub(super) fn ack(&self, consumer_id: u64, id: MessageIdData) {
        let mut state = self.state.lock();
        if !state.has_acks() {
            self.ack_queued.notify_one();
        }
        state.queue_ack(consumer_id, id);
    }

    pub(super) fn fail(&self, why: Error) {
        self.state.lock().fail(why);
        self.failed.notify_one();
    }
}

/// Starts the task. Dropping the handle fails the connection.
pub(super) fn spawn(shared: Arc<Shared>, socket: Socket) -> AbortOnDropHandle<()> {
    let driver = Driver { shared, frame_received: AtomicBool::new(false), challenged: Notify::new() };
    AbortOnDropHandle::new(tokio::spawn(driver.run(socket)))
}

struct Driver {
    shared: Arc<Shared>,
    /// Set by `read`, and cleared by `keep_alive`.
    frame_received: AtomicBool,
    /// The broker has found the token expired.
    challenged: Notify,
}

impl Driver {
    async fn run(self, Socket { stream, unread, address, tokens, .. }: Socket) {
        let (reader, writer) = tokio::io::split(stream);
        let work = async {
            tokio::try_join!(
                self.read(reader, unread),
                self.write(writer),
                self.keep_alive(),
                self.refresh_token(tokens)
            )
        };
        tokio::select! {
            Err(why) = work => {
                tracing::debug!(address, %why, "lost a connection to Pulsar");
                self.shared.fail(error::unavailable(format!("lost the connection to Pulsar at {address}: {why}")));
            }
            () = self.shared.failed.notified() => {}
        }
    }

    async fn read(&self, mut reader: impl AsyncRead + Unpin, mut unread: BytesMut) -> io::Result<()> {
        loop {
            let frame = read_frame(&mut reader, &mut unread).await?;
            self.frame_received.store(true, Relaxed);
            if frame.command.ping.is_some() {
                self.shared.send_command(command!(Pong, pong: CommandPong {}));
            } else if frame.command.auth_challenge.is_some() {
                self.challenged.notify_one();
            } else {
                self.shared.state.lock().dispatch(frame);
            }
        }
    }

    async fn write(&self, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut buffer = BytesMut::new();
        loop {
            let acks_are_due = async {
                self.shared.ack_queued.notified().await;
                sleep(ACK_LINGER).await;
            };
            tokio::select! {
                () = self.shared.frame_queued.notified() => {}
                () = acks_are_due => {}
            }
            self.shared.state.lock().swap_outgoing(&mut buffer);
            writer.write_all(&buffer).await?;
            writer.flush().await?;
            buffer.clear();
            if buffer.capacity() > MAX_REUSED_BYTES {
                buffer = BytesMut::new();
            }
        }
    }

    async fn refresh_token(&self, tokens: Option<CredentialSource>) -> io::Result<()> {
        let Some(tokens) = tokens else { return Ok(()) };
        loop {
            self.challenged.notified().await;
            let response = Some(token_login(&tokens).await.map_err(io::Error::other)?);
            self.shared.send_command(
                command!(AuthResponse, auth_response: CommandAuthResponse { response, ..Default::default() }),
            );
        }
    }

    async fn keep_alive(&self) -> io::Result<()> {
        let mut unanswered = 0;
        loop {
            sleep(PING_INTERVAL).await;
            if self.frame_received.swap(false, Relaxed) {
                unanswered = 0;
            } else if unanswered == MAX_UNANSWERED_PINGS {
                return Err(io::Error::other("it stopped answering"));
            } else {
                unanswered += 1;
                self.shared.send_command(command!(Ping, ping: CommandPing {}));
            }
        }
    }
}

/// Fails the connection however the task ends, also when the runtime drops it.
impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.fail(error::unavailable("the connection to Pulsar has ended"));
    }
}
