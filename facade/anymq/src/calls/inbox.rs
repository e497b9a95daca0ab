//! The reply inbox of one `Mq`: a task that reads replies, and sends cancellations and credits.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Weak},
    time::Duration,
};

use anymq_core::{Error, ErrorKind, GroupSpec, Outbound, QueueMessage, Resource, Result, Topic};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
    time::{MissedTickBehavior, interval},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    CREDIT_EVERY, DmqMessage,
    call::{CallState, stop_message},
    caller::Calls,
};
use crate::{
    context::{Context, shut_down},
    feed::Feed,
    publish::new_id,
    time::after,
};

/// How long a cancellation or a credit is worth sending.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(5);

/// Something for the inbox's task to tell servers. A `Drop` can ask for it without a runtime.
pub(super) enum Signal {
    Stop(Arc<CallState>),
    /// The acceptance of a call that was stopped already.
    StopAgain(Box<DmqMessage>),
    Credit(Weak<CallState>),
    /// A stream has begun, so credits must be repeated.
    Streaming,
}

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
    pub(super) fn open(cx: &Arc<Context>, calls: &Arc<Calls>) -> Result<Self> {
        let topic = Topic::inbox(cx.config.prefix(), &new_id())?;
        let ((signals, queued), (report, state)) = (mpsc::unbounded_channel(), watch::channel(None));
        let stop = CancellationToken::new();
        let task = InboxTask {
            cx: cx.clone(),
            calls: calls.clone(),
            topic: topic.clone(),
            signals: signals.clone(),
            stop: stop.clone(),
        };
        let task = Mutex::new(Some((stop.drop_guard(), cx.runtime.spawn(task.run(report, queued)))));
        Ok(Self { topic, signals, state, task })
    }

    /// Waits until replies can come.
    pub(super) async fn ready(&self) -> Result<()> {
        let mut state = self.state.clone();
        let known = state.wait_for(Option::is_some).await;
        known.ok().and_then(|state| state.clone()).unwrap_or_else(|| Err(shut_down()))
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
    calls: Arc<Calls>,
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
        let _operation = self.cx.operations.token();
        let opened = Feed::open(&self.cx, GroupSpec::broadcast(self.topic.clone()).with_prefetch(4096)).await;
        report.send_replace(Some(opened.as_ref().map(drop).map_err(Error::clone)));
        let Ok(mut feed) = opened else { return Ok(()) };
        tokio::select! {
            Err(error) = self.read(&mut feed) => {
                report.send_replace(Some(Err(error.clone())));
                self.calls.interrupt_all(&error);
            }
            () = self.send_signals(signals) => {}
        }
        // Nothing in an inbox outlives it, so its acks do not matter.
        _ = feed.close().await;
        self.cx.remove(Resource::Topic(self.topic.clone())).await
    }

    /// Never waits for a call, so a slow reader holds up no other.
    async fn read(&self, feed: &mut Feed) -> Result<Infallible> {
        loop {
            for (message, ack) in feed.next(1024).await? {
                if let Some(accepted) = self.calls.route(&message) {
                    _ = self.signals.send(Signal::StopAgain(accepted.into()));
                }
                ack.spend();
            }
            tokio::task::consume_budget().await;
        }
    }

    /// Ends once the inbox is stopped and every signal has left.
    async fn send_signals(&self, mut signals: mpsc::UnboundedReceiver<Signal>) {
        let mut repeat = interval(CREDIT_EVERY);
        repeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut streaming, mut batch) = (false, Vec::new());
        loop {
            tokio::select! {
                biased;
                _ = repeat.tick(), if streaming => {
                    let streams = self.calls.streams();
                    streaming = !streams.is_empty();
                    batch.extend(streams.iter().map(|call| Signal::Credit(Arc::downgrade(call))));
                }
                1.. = signals.recv_many(&mut batch, 1000) => {}
                () = self.stop.cancelled() => return,
            }
            let mut by_topic: HashMap<Topic, Vec<QueueMessage>> = HashMap::new();
            for signal in batch.drain(..) {
                match signal {
                    // openJiuwen's servers expect a STOP on the request topic, where it may wait behind requests.
                    Signal::Stop(call) => {
                        let stop = call.stop_message(&self.cx, &self.topic);
                        by_topic.entry(call.topic.control()).or_default().push(stop.clone());
                        by_topic.entry(call.topic.clone()).or_default().push(stop);
                    }
                    Signal::StopAgain(accepted) => {
                        if let Some(Ok(topic)) = accepted.via().last().map(|server| Topic::new(&server.topic))
                        {
                            let stop = stop_message(
                                &self.cx,
                                &accepted.message_id,
                                &self.topic,
                                &accepted.sender_id,
                            );
                            by_topic.entry(topic.control()).or_default().push(stop);
                        }
                    }
                    Signal::Credit(call) => {
                        if let Some(call) = call.upgrade() {
                            by_topic
                                .entry(call.topic.control())
                                .or_default()
                                .push(call.credit_message(&self.topic));
                        }
                    }
                    Signal::Streaming if streaming => {}
                    Signal::Streaming => {
                        streaming = true;
                        repeat.reset();
                    }
                }
            }
            futures::future::join_all(
                by_topic.into_iter().map(|(topic, messages)| self.send(topic, messages)),
            )
            .await;
        }
    }

    async fn send(&self, topic: Topic, messages: Vec<QueueMessage>) {
        let messages = messages.into_iter().filter_map(|message| self.cx.prepare(message).ok()).collect();
        let receipts = self
            .cx
            .send(Outbound::new(topic.clone(), messages, after(SIGNAL_TIMEOUT)).with_passes_cap(true))
            .await;
        if let Some(error) = receipts.into_iter().find_map(Result::err) {
            tracing::debug!(%topic, %error, "a cancellation or a credit was not sent");
        }
    }
}
