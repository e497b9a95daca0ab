//! The engine's side of a consumer. A [`reader`](crate::reader) thread does all that blocks.

use std::{sync::Arc, time::Duration};

use anymq_core::{Consumer, GroupSpec, Inbound, Result, Token, TopicKind, async_trait};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{
    connection::Connection,
    delay::{Relay, Relays},
    ledger::Ledger,
    reader::{self, Mode},
    records::Records,
    threads::{self, Worker},
};

/// How long closing waits for the last commit.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// What closing takes apart.
struct Running {
    worker: Worker,
    committed: oneshot::Receiver<Result<()>>,
    relay: Option<Arc<Relay>>,
}

pub(crate) struct KafkaConsumer {
    connection: Arc<Connection>,
    records: Arc<Records>,
    ledger: Arc<Ledger>,
    running: Mutex<Option<Running>>,
}

impl KafkaConsumer {
    pub(crate) async fn open(connection: &Arc<Connection>, spec: &GroupSpec, mode: Mode) -> Result<Self> {
        let ((ready, opened), (commit, committed)) = (oneshot::channel(), oneshot::channel());
        let job = reader::Job { connection: connection.clone(), spec: spec.clone(), mode };
        let worker = Worker::start(move |stop| job.run(stop, ready, commit))?;
        let relays = mode != Mode::Browse && spec.topic().kind() == TopicKind::Plain;
        let (records, ledger) = opened.await.map_err(|_| threads::vanished())??;
        let relay = relays.then(|| Relays::attend(connection, spec.topic())).transpose()?;
        let running = Mutex::new(Some(Running { worker, committed, relay }));
        Ok(Self { connection: connection.clone(), records, ledger, running })
    }
}

#[async_trait]
impl Consumer for KafkaConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        self.records.receive(&self.ledger, max).await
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
