//! The `Consumer`, and the task behind it.
//!
//! Each consumer has one task on the I/O thread, which owns the [`Source`]. It forwards deliveries to the buffer and sends
//! the acks, until the channel fails or the consumer is closed or dropped. Then it revokes the lease, and only after that
//! closes the channel, which is when other members get the unacked messages.

use std::{pin::pin, sync::Arc};

use anymq_core::{Consumer, Error, ErrorKind, Inbound, Result, Token, async_trait};
use futures::future::{Either, OptionFuture, select};
use parking_lot::Mutex;
use tokio::{sync::oneshot, task::JoinHandle};

use super::{intake::Intake, source::Source, upkeep::Upkeep};

pub(crate) struct AmqpConsumer {
    intake: Arc<Intake>,
    /// `None` once the consumer is closed.
    task: Mutex<Option<TaskHandle>>,
}

struct TaskHandle {
    /// Dropping this tells the task to stop.
    stop: oneshot::Sender<()>,
    join: JoinHandle<Result<()>>,
}

impl AmqpConsumer {
    pub(super) fn start(source: Source, intake: Intake, upkeep: Option<Upkeep>) -> Self {
        let intake = Arc::new(intake);
        let (stop, stopped) = oneshot::channel();
        let io = source.connection.io().clone();
        let join = io.spawn(run(source, intake.clone(), upkeep, stopped));
        Self { intake, task: Some(TaskHandle { stop, join }).into() }
    }
}

#[async_trait]
impl Consumer for AmqpConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        if let Some(prefetch) = &self.intake.prefetch {
            prefetch.fallback.apply(self);
        }
        self.intake.buffer.receive(max.max(1)).await
    }

    fn ack(&self, token: Token) {
        self.intake.acks.ack(token.position());
    }

    fn set_window(&self, messages: usize) {
        if let Some(prefetch) = &self.intake.prefetch {
            prefetch.set_window(messages);
        }
    }

    async fn close(&self) -> Result<()> {
        let Some(TaskHandle { stop, join }) = self.task.lock().take() else { return Ok(()) };
        drop(stop);
        join.await
            .map_err(|error| Error::new(ErrorKind::Closed, "the consumer was stopped").with_source(error))?
    }
}

async fn run(
    mut source: Source,
    intake: Arc<Intake>,
    upkeep: Option<Upkeep>,
    stopped: oneshot::Receiver<()>,
) -> Result<()> {
    let outcome = tokio::select! {
        biased;
        outcome = forward_and_ack(&mut source, &intake, stopped) => outcome,
        Some(Err(error)) = OptionFuture::from(upkeep.map(Upkeep::run)) => Err(error),
    };
    intake.lease.revoke();
    if let Err(error) = outcome {
        intake.buffer.fail(error.clone());
        _ = source.close().await;
        return Err(error);
    }
    intake.buffer.fail(Error::new(ErrorKind::Closed, "the consumer is closed"));
    source.flush_and_close(intake.acks.unacked()).await
}

/// Runs until either side fails, or until the consumer is closed and its last acks are sent.
async fn forward_and_ack(source: &mut Source, intake: &Intake, stopped: oneshot::Receiver<()>) -> Result<()> {
    let channel = source.channel.clone();
    match select(pin!(intake.acks.run(&channel, stopped)), pin!(source.forward(intake))).await {
        Either::Left((acked, _)) => acked,
        // The same future goes on, since it may be in the middle of sending acks.
        Either::Right((Ok(()), acking)) => acking.await,
        Either::Right((Err(error), _)) => Err(error),
    }
}
