//! The calling side of one `Mq`: its inbox, and the table that routes replies to calls.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Weak},
    time::Duration,
};

use anymq_core::{Error, ErrorKind, GroupSpec, Outbound, QueueMessage, Resource, Result, Topic};
use compact_str::CompactString;
use parking_lot::Mutex;
use tokio::{
    sync::{OnceCell, Semaphore, mpsc},
    task::JoinHandle,
    time::{MissedTickBehavior, interval},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{CREDIT_EVERY, DmqMessage, call::CallState, envelope::Remains};
use crate::{
    context::{Context, shut_down},
    feed::Feed,
    publish::new_id,
    time::after,
};

/// How long a cancellation or a credit is worth sending.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Caller {
    pub(super) cx: Arc<Context>,
    pub(super) calls: Arc<Calls>,
    /// One permit for each call in flight.
    pub(super) permits: Arc<Semaphore>,
    inbox: OnceCell<Inbox>,
}

/// The calls in flight, or why there can be no more.
pub(super) struct Calls(Mutex<Result<HashMap<CompactString, Arc<CallState>>>>);

impl Calls {
    pub(super) fn insert(&self, state: &Arc<CallState>) -> Result<()> {
        self.0.lock().as_mut().map_err(|error| error.clone())?.insert(state.id.clone(), state.clone());
        Ok(())
    }

    pub(super) fn remove(&self, id: &str) {
        if let Ok(calls) = &mut *self.0.lock() {
            calls.remove(id);
        }
    }

    fn get(&self, id: &str) -> Option<Arc<CallState>> {
        self.0.lock().as_ref().ok()?.get(id).cloned()
    }

    fn streams(&self) -> Vec<Arc<CallState>> {
        self.0.lock().iter().flat_map(HashMap::values).filter(|call| call.is_stream).cloned().collect()
    }

    fn fail_all(&self, error: &Error) -> Vec<Arc<CallState>> {
        let calls = std::mem::replace(&mut *self.0.lock(), Err(error.clone()));
        let calls: Vec<_> = calls.into_iter().flat_map(HashMap::into_values).collect();
        calls.iter().for_each(|call| call.update(|replies| replies.interrupt(error.clone())));
        calls
    }

    /// A reply that nobody waits for is dropped. One that cannot be read fails its own call only.
    fn route(&self, message: &QueueMessage) {
        match DmqMessage::decode(message.payload().cloned().unwrap_or_default()) {
            Ok(reply) => {
                if let Some(call) = self.get(&reply.message_id) {
                    call.update(|replies| replies.add(reply));
                }
            }
            Err(error) => match self.get(&Remains::of(message.body()).message_id) {
                Some(call) => call.update(|replies| replies.interrupt(error)),
                None => {
                    tracing::warn!(id = message.message_id(), %error, "dropped a message in the reply inbox")
                }
            },
        }
    }
}

/// Something for the inbox's task to tell servers. A `Drop` can ask for it without a runtime.
pub(super) enum Signal {
    Stop(Arc<CallState>),
    Credit(Weak<CallState>),
    /// A stream has begun, so credits must be repeated.
    Streaming,
}

pub(super) struct Inbox {
    pub(super) topic: Topic,
    pub(super) signals: mpsc::UnboundedSender<Signal>,
    task: Mutex<Option<(DropGuard, JoinHandle<Result<()>>)>>,
}

impl Caller {
    pub(crate) fn new(cx: Arc<Context>) -> Self {
        let permits = Arc::new(Semaphore::new(cx.config.limits().calls()));
        Self { cx, calls: Arc::new(Calls(Mutex::new(Ok(HashMap::new())))), permits, inbox: OnceCell::new() }
    }

    pub(super) fn in_flight(&self) -> usize {
        self.calls.0.lock().as_ref().map_or(0, HashMap::len)
    }

    /// The inbox, made on first use. It is ready for replies when this returns.
    pub(super) async fn inbox(&self) -> Result<&Inbox> {
        self.inbox.get_or_try_init(|| Box::pin(self.open_inbox())).await
    }

    pub(super) fn signal(&self, signal: Signal) {
        if let Some(inbox) = self.inbox.get() {
            _ = inbox.signals.send(signal);
        }
    }

    /// Fails the calls in flight, tells their servers, and refuses new ones.
    pub(crate) fn refuse_calls(&self) {
        self.permits.close();
        self.calls.fail_all(&shut_down()).into_iter().for_each(|call| self.signal(Signal::Stop(call)));
    }

    /// Also sends the last signals and removes the inbox.
    pub(crate) async fn close(&self) -> Result<()> {
        self.refuse_calls();
        // Waits for an inbox that is being made, and makes none.
        let inbox = self.inbox.get_or_try_init(|| async { Err(()) }).await;
        let Some((stop, task)) = inbox.ok().and_then(|inbox| inbox.task.lock().take()) else { return Ok(()) };
        drop(stop);
        task.await.unwrap_or_else(|error| {
            Err(Error::new(ErrorKind::Closed, format!("the inbox's task ended: {error}")))
        })
    }

    async fn open_inbox(&self) -> Result<Inbox> {
        if self.permits.is_closed() {
            return Err(shut_down());
        }
        let topic = Topic::inbox(self.cx.config.prefix(), &new_id())?;
        let (signals, queued) = mpsc::unbounded_channel();
        let (stop, (opened, ready)) = (CancellationToken::new(), tokio::sync::oneshot::channel());
        let task = InboxTask {
            cx: self.cx.clone(),
            calls: self.calls.clone(),
            topic: topic.clone(),
            stop: stop.clone(),
        };
        // The task opens the inbox, so that it also removes it if this call is dropped meanwhile.
        let task = (stop.drop_guard(), self.cx.runtime.spawn(task.run(opened, queued)));
        ready.await.unwrap_or_else(|_| Err(shut_down()))?;
        Ok(Inbox { topic, signals, task: Mutex::new(Some(task)) })
    }
}

struct InboxTask {
    cx: Arc<Context>,
    calls: Arc<Calls>,
    topic: Topic,
    stop: CancellationToken,
}

impl InboxTask {
    async fn run(
        self,
        opened: tokio::sync::oneshot::Sender<Result<()>>,
        signals: mpsc::UnboundedReceiver<Signal>,
    ) -> Result<()> {
        let _operation = self.cx.operations.token();
        let spec = GroupSpec::broadcast(self.topic.clone()).with_prefetch(4096);
        let mut feed = match Feed::open(&self.cx, spec).await {
            Ok(feed) => feed,
            Err(error) => return opened.send(Err(error)).or(Ok(())),
        };
        _ = opened.send(Ok(()));
        tokio::select! {
            Err(error) = self.read(&mut feed) => drop(self.calls.fail_all(&error)),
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
                self.calls.route(&message);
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
