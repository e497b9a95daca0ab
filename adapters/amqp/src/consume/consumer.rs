//! The `Consumer`, and the task behind it.
//!
//! Each consumer has one task, which owns the [`Source`]. It forwards deliveries to `receive` and sends the acks, until
//! the channel fails or the consumer is closed or dropped. Then it closes the channel. These invariants hold:
//!
//! - A delivery's tag is tracked before the delivery can be received, so no ack comes for an unknown tag.
//! - When the task stops forwarding for good, it revokes the lease and stores the error before it ends the stream of
//!   messages. So `receive` gives an empty batch only at the end of browsing.
//! - The lease is revoked before the channel is closed, which is when other members get the unacked messages.

use std::{
    pin::pin,
    sync::{Arc, OnceLock},
};

use anymq_core::{Consumer, Error, ErrorKind, Inbound, Lease, Result, Token, async_trait, now_ms};
use futures::{
    TryStreamExt,
    future::{Either, select},
};
use lapin::message::Delivery;
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    task::JoinHandle,
};

use super::{ack_sender::AckSender, source::Source};
use crate::mapping;

pub(crate) struct AmqpConsumer {
    received: Mutex<mpsc::Receiver<Inbound>>,
    shared: Arc<Shared>,
    /// `None` once the consumer is closed.
    task: parking_lot::Mutex<Option<TaskHandle>>,
}

struct TaskHandle {
    /// Dropping this tells the task to stop.
    stop: oneshot::Sender<()>,
    join: JoinHandle<Result<()>>,
}

/// What the consumer shares with its task.
struct Shared {
    acks: AckSender,
    /// Why the task has stopped.
    failure: OnceLock<Error>,
}

impl AmqpConsumer {
    pub(super) fn start(source: Source, prefetch: usize) -> Self {
        // The spare place lets the task go on reading at the prefetch limit, and so learn of a lost channel.
        let (output, received) = mpsc::channel(prefetch + 1);
        let (stop, stopped) = oneshot::channel();
        let shared = Arc::new(Shared { acks: AckSender::new(prefetch), failure: OnceLock::new() });
        let task = ConsumerTask { source, lease: Lease::new(), shared: shared.clone(), output: Some(output) };
        let handle = TaskHandle { stop, join: tokio::spawn(task.run(stopped)) };
        Self { received: Mutex::new(received), shared, task: Some(handle).into() }
    }
}

#[async_trait]
impl Consumer for AmqpConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        let mut batch = Vec::new();
        self.received.lock().await.recv_many(&mut batch, max.max(1)).await;
        match self.shared.failure.get() {
            Some(error) => Err(error.clone()),
            None => Ok(batch),
        }
    }

    fn ack(&self, token: Token) {
        self.shared.acks.ack(token.position());
    }

    async fn close(&self) -> Result<()> {
        let Some(TaskHandle { stop, join }) = self.task.lock().take() else { return Ok(()) };
        drop(stop);
        join.await
            .map_err(|error| Error::new(ErrorKind::Closed, "the consumer was stopped").with_source(error))?
    }
}

struct ConsumerTask {
    source: Source,
    lease: Lease,
    shared: Arc<Shared>,
    /// `None` once there is nothing more to receive.
    output: Option<mpsc::Sender<Inbound>>,
}

impl ConsumerTask {
    async fn run(mut self, stopped: oneshot::Receiver<()>) -> Result<()> {
        let outcome = self.forward_and_ack(stopped).await;
        self.lease.revoke();
        let failure = match &outcome {
            Ok(()) => Error::new(ErrorKind::Closed, "the consumer is closed"),
            Err(error) => error.clone(),
        };
        _ = self.shared.failure.set(failure);
        self.output = None;
        if outcome.is_err() {
            _ = self.source.close().await;
            return outcome;
        }
        self.source.flush_and_close(self.shared.acks.unacked()).await
    }

    /// Runs until either side fails, or until the consumer is closed and its last acks are sent.
    async fn forward_and_ack(&mut self, stopped: oneshot::Receiver<()>) -> Result<()> {
        let shared = self.shared.clone();
        let channel = self.source.channel.clone();
        match select(pin!(shared.acks.run(&channel, stopped)), pin!(self.forward())).await {
            Either::Left((acked, _)) => acked,
            // The same future goes on, since it may be in the middle of sending acks.
            Either::Right((Ok(()), acking)) => acking.await,
            Either::Right((Err(error), _)) => Err(error),
        }
    }

    /// Passes deliveries on until there are no more. Dropping this future loses none.
    async fn forward(&mut self) -> Result<()> {
        while let Some(output) = &self.output
            && let Ok(permit) = output.reserve().await
            && let Some(delivery) = self.source.deliveries.try_next().await?
        {
            let Delivery { delivery_tag, properties, data, .. } = delivery;
            self.shared.acks.track(delivery_tag);
            let message = mapping::from_native(&properties, data, now_ms());
            permit.send(Inbound::new(message, self.lease.token(delivery_tag)));
        }
        self.output = None;
        Ok(())
    }
}
