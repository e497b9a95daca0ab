//! A member of a producer group. Any member may get any of the group's checks, on a socket that has sent a heartbeat.

use std::{future::pending, sync::Arc, time::Duration};

use anymq_core::{Half, QueueMessage, Result, Topic, TransactionalProducer, async_trait, now_ms};
use tokio::{
    sync::{Mutex, mpsc},
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    connection::Connection,
    error, mapping,
    protocol::{
        Check, SocketPool,
        transaction::{self, Decision, HalfLocation},
    },
    publish::Publisher,
};

/// Far more often than the broker needs, since a round of checks is spent even if nobody has come back to it yet.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);

/// After a long outage the broker asks about all open messages at once.
const MAX_WAITING_CHECKS: usize = 1024;

pub(crate) struct Producer {
    member: Arc<Member>,
    publisher: Arc<Publisher>,
    checks: Mutex<mpsc::Receiver<Check>>,
    heartbeats: AbortOnDropHandle<()>,
}

struct Member {
    connection: Arc<Connection>,
    /// The group's name on the broker.
    group: String,
    /// They carry only heartbeats and checks.
    sockets: SocketPool,
}

impl Producer {
    pub(crate) async fn join(
        connection: &Arc<Connection>,
        publisher: &Arc<Publisher>,
        group: &str,
    ) -> Result<Self> {
        let (asked, checks) = mpsc::channel(MAX_WAITING_CHECKS);
        let member = Arc::new(Member {
            connection: connection.clone(),
            group: connection.config.producer_group_name(group),
            sockets: connection.new_socket_pool().receiving(asked),
        });
        member.register().await?;
        let heartbeats =
            AbortOnDropHandle::new(connection.runtime.handle().spawn(member.clone().stay_registered()));
        Ok(Self { member, publisher: publisher.clone(), checks: checks.into(), heartbeats })
    }
}

impl Member {
    /// It does so with every master, since a process that has crashed may have sent to any topic.
    async fn register(&self) -> Result<()> {
        let client_id = self.connection.config.settings.client_name();
        let masters = self.connection.name_servers.masters().await?;
        let register = |master| transaction::register(&self.sockets, master, &self.group, client_id);
        error::any_success(self.sockets.ask_each(&masters, |master| &master.address, register).await)
            .map(drop)
    }

    async fn stay_registered(self: Arc<Self>) {
        let mut is_registered = true;
        loop {
            sleep(HEARTBEAT_INTERVAL).await;
            let outcome = self.register().await;
            if is_registered && let Err(error) = &outcome {
                tracing::warn!(group = self.group, %error, "this producer gets no checks for now");
            }
            is_registered = outcome.is_ok();
        }
    }
}

#[async_trait]
impl TransactionalProducer for Producer {
    async fn send(&self, topic: &Topic, message: &QueueMessage, deadline: Instant) -> Result<Box<dyn Half>> {
        let group = &self.member.group;
        let (record, message) = mapping::to_half(message, group, now_ms())?;
        let location = self.publisher.send_half(topic, message.key(), &record, group, deadline).await?;
        Ok(Box::new(HalfMessage { member: self.member.clone(), location, message }))
    }

    async fn next_check(&self) -> Box<dyn Half> {
        let mut checks = self.checks.lock().await;
        while let Some(check) = checks.recv().await {
            match HalfLocation::from_check(check) {
                Ok((location, frame)) => {
                    let message = mapping::from_native(&frame, now_ms());
                    return Box::new(HalfMessage { member: self.member.clone(), location, message });
                }
                Err(error) => tracing::warn!(group = self.member.group, %error, "a check is left unanswered"),
            }
        }
        pending().await
    }

    /// The broker drops a member whose socket closes.
    async fn close(&self) {
        self.heartbeats.abort();
        self.member.sockets.close();
    }
}

struct HalfMessage {
    member: Arc<Member>,
    location: HalfLocation,
    message: QueueMessage,
}

impl HalfMessage {
    async fn end(&self, decision: Decision) -> Result<()> {
        let id = self.message.transaction_id().unwrap_or_default();
        self.location.end(&self.member.connection.sockets, &self.member.group, id, decision).await
    }
}

#[async_trait]
impl Half for HalfMessage {
    fn message(&self) -> &QueueMessage {
        &self.message
    }

    async fn commit(&self) -> Result<()> {
        self.end(Decision::Commit).await
    }

    async fn roll_back(&self) -> Result<()> {
        self.end(Decision::RollBack).await
    }
}
