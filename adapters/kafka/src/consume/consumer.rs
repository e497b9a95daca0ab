//! The `Consumer` that the engine holds. It leaves all that blocks to the reader thread.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anymq_core::{Consumer, GroupSpec, Inbound, Result, Token, async_trait};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{
    offsets::Offsets,
    reader::{Mode, Reader},
    records::Records,
    relay::{Relay, Relays},
    stall::Stalls,
};
use crate::{
    connection::Connection,
    protocol::threads::{self, Worker},
};

/// How long closing waits for the last commit.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct KafkaConsumer {
    connection: Arc<Connection>,
    records: Arc<Records>,
    offsets: Arc<Offsets>,
    stalls: Arc<Stalls>,
    /// `None` once closed.
    running: Mutex<Option<Running>>,
}

struct Running {
    reader: Worker,
    last_commit: oneshot::Receiver<Result<()>>,
    relay: Option<Arc<Relay>>,
}

impl KafkaConsumer {
    /// With `relays`, the topic's delayed messages are relayed while the consumer is open.
    ///
    /// If this future is dropped, the reader thread is told to stop, and leaves the group by itself.
    pub(super) async fn open(
        connection: &Arc<Connection>,
        spec: &GroupSpec,
        mode: Mode,
        relays: Option<&Arc<Relays>>,
    ) -> Result<Self> {
        let (report_start, started) = oneshot::channel();
        let (report_last_commit, last_commit) = oneshot::channel();
        let reader = Reader { connection: connection.clone(), spec: spec.clone(), mode };
        let reader = Worker::start(move |stop| reader.run(stop, report_start, report_last_commit))?;
        let (records, offsets, stalls) = started.await.map_err(|_| threads::ended_unexpectedly())??;
        let relay = relays.map(|relays| relays.acquire(spec.topic())).transpose()?;
        let running = Mutex::new(Some(Running { reader, last_commit, relay }));
        Ok(Self { connection: connection.clone(), records, offsets, stalls, running })
    }
}

#[async_trait]
impl Consumer for KafkaConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        self.records.receive(&self.offsets, max).await
    }

    fn ack(&self, token: Token) {
        self.offsets.ack(token);
    }

    fn stall(&self) -> Option<String> {
        self.stalls.cause(Instant::now())
    }

    async fn close(&self) -> Result<()> {
        let Some(Running { reader, last_commit, relay }) = self.running.lock().take() else { return Ok(()) };
        reader.stop();
        let finish_reader = async {
            let Ok(answer) = tokio::time::timeout(CLOSE_TIMEOUT, last_commit).await else {
                return Err(self.connection.config.unreachable("it did not confirm the last acks"));
            };
            reader.finish().await;
            answer.map_err(|_| threads::ended_unexpectedly())?
        };
        let release_relay = async {
            if let Some(relay) = relay {
                relay.release().await;
            }
        };
        let (outcome, ()) = tokio::join!(finish_reader, release_relay);
        outcome
    }
}
