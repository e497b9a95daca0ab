//! The reply inbox of one `Mq`: a task that receives the replies which are published for its calls, and sends their signals.

use std::{convert::Infallible, sync::Arc};

use anymq_core::{Error, ErrorKind, GroupSpec, Resource, Result, Topic};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    nearby::Listing,
    pending::PendingCalls,
    signals::{Signal, SignalSender},
};
use crate::{
    calls::waking::only_when_woken, consumer::ReconnectingConsumer, context::Context, error::shut_down,
    publish::new_id,
};

/// Dropping it removes the inbox in the background.
pub(super) struct Inbox {
    pub(super) topic: Topic,
    pub(super) signals: mpsc::UnboundedSender<Signal>,
    /// Nothing while it opens; then whether it works.
    state: watch::Receiver<Option<Result<()>>>,
    task: Mutex<Option<(DropGuard, JoinHandle<Result<()>>)>>,
}

impl Inbox {
    /// Opens in the background, so that calls with short timeouts do not keep starting it anew.
    pub(super) fn open(cx: &Arc<Context>, calls: &Arc<PendingCalls>) -> Result<Self> {
        let topic = Topic::inbox(cx.config().prefix(), &new_id())?;
        let (signals, queued) = mpsc::unbounded_channel();
        let (report, state) = watch::channel(None);
        let stop = CancellationToken::new();
        let task = InboxTask {
            cx: cx.clone(),
            calls: calls.clone(),
            topic: topic.clone(),
            signals: signals.clone(),
            stop: stop.clone(),
        };
        let task =
            Mutex::new(Some((stop.drop_guard(), cx.connection.runtime.spawn(task.run(report, queued)))));
        Ok(Self { topic, signals, state, task })
    }

    /// Waits until replies can come.
    pub(super) async fn ready(&self) -> Result<()> {
        let mut state = self.state.clone();
        match state.wait_for(Option::is_some).await.as_deref() {
            Ok(Some(opened)) => opened.clone(),
            _ => Err(shut_down()),
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        matches!(*self.state.borrow(), Some(Ok(())))
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(*self.state.borrow(), Some(Err(_)))
    }

    /// Sends the last signals and removes the inbox.
    pub(super) async fn close(&self) -> Result<()> {
        let Some((stop, task)) = self.task.lock().take() else { return Ok(()) };
        drop(stop);
        task.await.unwrap_or_else(|error| {
            Err(Error::new(ErrorKind::Closed, format!("the inbox's task ended: {error}")))
        })
    }
}

struct InboxTask {
    cx: Arc<Context>,
    calls: Arc<PendingCalls>,
    topic: Topic,
    signals: mpsc::UnboundedSender<Signal>,
    stop: CancellationToken,
}

impl InboxTask {
    async fn run(
        self,
        report: watch::Sender<Option<Result<()>>>,
        signals: mpsc::UnboundedReceiver<Signal>,
    ) -> Result<()> {
        let _operation = self.cx.connection.keep_open();
        let spec = GroupSpec::broadcast(self.topic.clone()).with_prefetch(4096);
        let opened = ReconnectingConsumer::open(&self.cx, spec).await;
        let is_private = self.cx.connection.backend.is_private_inbox(&self.topic);
        let _listing = is_private.then(|| Listing::new(&self.topic, &self.calls));
        report.send_replace(Some(opened.as_ref().map(drop).map_err(Error::clone)));
        let Ok(mut consumer) = opened else { return Ok(()) };
        let sender = SignalSender { cx: &self.cx, calls: &self.calls, inbox: &self.topic };
        tokio::select! {
            Err(error) = self.receive_replies(&mut consumer) => {
                let error = explain_loss(error);
                report.send_replace(Some(Err(error.clone())));
                self.calls.fail_all(&error);
            }
            () = only_when_woken(sender.run(signals, &self.stop)) => {}
        }
        // Nothing in an inbox outlives it, so its acks do not matter.
        _ = consumer.close().await;
        self.cx.admin.remove(Resource::Topic(self.topic.clone())).await
    }

    /// Never waits for a call, so a slow reader holds up no other.
    async fn receive_replies(&self, consumer: &mut ReconnectingConsumer) -> Result<Infallible> {
        loop {
            for (message, ack) in consumer.receive(1024).await? {
                if let Some(accepted) = self.calls.route(&message) {
                    _ = self.signals.send(Signal::StopAgain(accepted.into()));
                }
                ack.ack();
            }
            tokio::task::consume_budget().await;
        }
    }
}

/// An inbox that was lost with its node is a passing failure, since the next call opens another.
fn explain_loss(error: Error) -> Error {
    if error.kind() != ErrorKind::Conflict {
        return error;
    }
    Error::new(ErrorKind::Unavailable, "the reply inbox was lost with its broker; call again")
        .with_source(error)
}
