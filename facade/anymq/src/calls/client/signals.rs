//! What a caller tells servers about calls that have begun: cancellations and credits.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use anymq_core::{QueueMessage, Result, Topic};
use futures::future::join_all;
use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval_at},
};
use tokio_util::sync::CancellationToken;

use super::pending::{PendingCall, PendingCalls};
use crate::{
    calls::{
        envelope::{DmqKind, Envelope, Extension},
        flow::{Amount, CREDIT_INTERVAL},
    },
    context::Context,
    publish::WhenFull,
};

/// How long a cancellation or a credit is worth sending.
const SEND_TIMEOUT: Duration = Duration::from_secs(5);

/// A request to the [`SignalSender`]. It goes through a channel, so that a `Drop` can make it without a runtime.
pub(super) enum Signal {
    Stop(Arc<PendingCall>),
    /// Holds a server's acceptance of a call that was stopped already.
    StopAgain(Box<Envelope<'static>>),
    Credit(Weak<PendingCall>),
    /// A call has begun while the timer for credits was stopped.
    StartTimer,
}

pub(super) struct SignalSender<'a> {
    pub(super) cx: &'a Context,
    pub(super) calls: &'a PendingCalls,
    pub(super) inbox: &'a Topic,
}

impl SignalSender<'_> {
    /// Ends once `stop` is cancelled and every signal has left.
    pub(super) async fn run(&self, mut signals: mpsc::UnboundedReceiver<Signal>, stop: &CancellationToken) {
        // It also runs while plain calls keep coming. Tokio wakes another thread for each timeout that is due before all its other
        // timers, and this one is due before theirs.
        let mut credit_timer = interval_at(Instant::now() + CREDIT_INTERVAL, CREDIT_INTERVAL);
        credit_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // If this inbox replaces another, the calls may take the timer for running, and would not ask for it.
        let mut is_timer_running = true;
        let mut batch = Vec::new();
        loop {
            tokio::select! {
                biased;
                _ = credit_timer.tick(), if is_timer_running => {
                    let streams = self.calls.note_tick();
                    is_timer_running = streams.is_some();
                    batch.extend(streams.iter().flatten().map(|call| Signal::Credit(Arc::downgrade(call))));
                }
                1.. = signals.recv_many(&mut batch, 1000) => {}
                () = stop.cancelled() => return,
            }
            if !is_timer_running && batch.iter().any(|signal| matches!(signal, Signal::StartTimer)) {
                is_timer_running = true;
                credit_timer.reset();
            }
            let mut by_topic: HashMap<Topic, Vec<QueueMessage>> = HashMap::new();
            for signal in batch.drain(..) {
                self.write(signal, |topic, message| by_topic.entry(topic).or_default().push(message));
            }
            join_all(by_topic.into_iter().map(|(topic, messages)| self.send(topic, messages))).await;
        }
    }

    /// Gives `put` the messages for one signal, each with its topic.
    fn write(&self, signal: Signal, mut put: impl FnMut(Topic, QueueMessage)) {
        match signal {
            Signal::Stop(call) => {
                let stop = self.stop_message(&call.id, call.dialect.server_id());
                put(call.topic.control(), stop.clone());
                // openJiuwen's servers read no control topic. Here the STOP may wait behind requests.
                put(call.topic.clone(), stop);
            }
            Signal::StopAgain(accepted) => {
                if let Some(server) = accepted.via().last()
                    && let Ok(topic) = Topic::new(&server.topic)
                {
                    put(topic.control(), self.stop_message(&accepted.message_id, &accepted.sender_id));
                }
            }
            Signal::Credit(call) => {
                if let Some(call) = call.upgrade() {
                    let credit = Envelope::bare(
                        DmqKind::Credit,
                        &call.id,
                        self.inbox.as_str(),
                        call.dialect.server_id(),
                    );
                    put(call.topic.control(), wrap(credit, Some(*call.read.lock())));
                }
            }
            Signal::StartTimer => {}
        }
    }

    fn stop_message(&self, id: &str, server_id: &str) -> QueueMessage {
        let expire_at = Some(self.cx.now_ms() as f64 / 1000.0 + 30.0);
        wrap(
            Envelope { expire_at, ..Envelope::bare(DmqKind::Stop, id, self.inbox.as_str(), server_id) },
            None,
        )
    }

    async fn send(&self, topic: Topic, messages: Vec<QueueMessage>) {
        let publisher = &self.cx.publisher;
        let messages = messages.into_iter().filter_map(|message| publisher.prepare(message).ok()).collect();
        let receipts = publisher.send_batch(&topic, messages, SEND_TIMEOUT, WhenFull::Exceed).await;
        if let Some(error) = receipts.into_iter().find_map(Result::err) {
            tracing::debug!(%topic, %error, "a cancellation or a credit was not sent");
        }
    }
}

fn wrap(signal: Envelope<'_>, read: Option<Amount>) -> QueueMessage {
    let extension = Some(Extension { read, ..Extension::default() });
    Envelope { extension, ..signal }.wrap(QueueMessage::default().with_persistent(false))
}
