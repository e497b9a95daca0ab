//! The engine's side of a consumer. A [`reader`](crate::reader) thread does the work.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use anymq_core::{Consumer, GroupSpec, Inbound, QueueMessage, Result, Token, TopicKind, async_trait};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::{
    connection::Connection,
    delay::{Relay, Relays},
    member::Ledger,
    reader::{self, Mode},
    threads::{self, Worker},
};

const MAX_MESSAGES: usize = 1000;
const MAX_BYTES: usize = 4 << 20;

/// How long closing waits for the last commit.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// The messages between the reader and the engine.
#[derive(Default)]
pub(crate) struct Buffer {
    state: Mutex<State>,
    ready: Notify,
}

#[derive(Default)]
struct State {
    messages: VecDeque<(QueueMessage, Token)>,
    bytes: usize,
    /// Set at a limit, and cleared at half of it.
    is_full: bool,
    /// Why no more will come.
    end: Option<Result<()>>,
}

impl Buffer {
    pub(crate) fn is_full(&self) -> bool {
        self.state.lock().is_full
    }

    pub(crate) fn push(&self, messages: Vec<(QueueMessage, Token)>) {
        if messages.is_empty() {
            return;
        }
        let mut state = self.state.lock();
        state.bytes += messages.iter().map(|(message, _)| message.body().len()).sum::<usize>();
        state.messages.extend(messages);
        state.is_full |= state.messages.len() >= MAX_MESSAGES || state.bytes >= MAX_BYTES;
        drop(state);
        self.ready.notify_one();
    }

    /// The first reason counts.
    pub(crate) fn end(&self, why: Result<()>) {
        self.state.lock().end.get_or_insert(why);
        self.ready.notify_one();
    }
}

impl State {
    fn take(&mut self, max: usize) -> Vec<Inbound> {
        let mut batch = Vec::with_capacity(max.min(self.messages.len()));
        while batch.len() < max
            && let Some((message, token)) = self.messages.pop_front()
        {
            self.bytes -= message.body().len();
            if !token.lease().is_revoked() {
                batch.push(Inbound::new(message, token));
            }
        }
        batch
    }

    /// Says whether the reader, which was held back, may go on.
    fn regains_room(&mut self) -> bool {
        let regains = self.is_full && self.messages.len() <= MAX_MESSAGES / 2 && self.bytes <= MAX_BYTES / 2;
        self.is_full &= !regains;
        regains
    }
}

/// What closing takes apart.
struct Running {
    worker: Worker,
    committed: oneshot::Receiver<Result<()>>,
    relay: Option<Arc<Relay>>,
}

pub(crate) struct KafkaConsumer {
    connection: Arc<Connection>,
    buffer: Arc<Buffer>,
    ledger: Arc<Ledger>,
    running: Mutex<Option<Running>>,
}

impl KafkaConsumer {
    pub(crate) async fn open(connection: &Arc<Connection>, spec: &GroupSpec, mode: Mode) -> Result<Self> {
        let buffer = Arc::<Buffer>::default();
        let ((ready, opened), (commit, committed)) = (oneshot::channel(), oneshot::channel());
        let job =
            reader::Job { connection: connection.clone(), spec: spec.clone(), mode, buffer: buffer.clone() };
        let worker = Worker::start(move |stop| job.run(stop, ready, commit))?;
        let relays = mode != Mode::Browse && spec.topic().kind() == TopicKind::Plain;
        let ledger = opened.await.map_err(|_| threads::vanished())??;
        let relay = relays.then(|| Relays::attend(connection, spec.topic())).transpose()?;
        let running = Mutex::new(Some(Running { worker, committed, relay }));
        Ok(Self { connection: connection.clone(), buffer, ledger, running })
    }
}

#[async_trait]
impl Consumer for KafkaConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        loop {
            let (batch, has_room, end) = {
                let mut state = self.buffer.state.lock();
                (state.take(max), state.regains_room(), state.end.clone())
            };
            if has_room && let Some(running) = &*self.running.lock() {
                running.worker.wake();
            }
            match end {
                _ if !batch.is_empty() => return Ok(batch),
                Some(end) => return end.map(|()| batch),
                None => self.buffer.ready.notified().await,
            }
        }
    }

    fn ack(&self, token: Token) {
        self.ledger.ack(&token);
    }

    async fn close(&self) -> Result<()> {
        let Some(Running { worker, committed, relay }) = self.running.lock().take() else { return Ok(()) };
        worker.stop();
        let leave = async {
            let outcome = tokio::time::timeout(CLOSE_TIMEOUT, committed).await;
            let outcome = outcome
                .map_err(|_| self.connection.config.unreachable("it did not confirm the last acks"))?;
            worker.finish().await;
            outcome.map_err(|_| threads::vanished())?
        };
        let stop_relay = async {
            if let Some(relay) = relay {
                relay.release().await;
            }
        };
        tokio::join!(leave, stop_relay).0
    }
}
