//! The `Consumer` of a subscription: one reader for each replica group of the topic, so that each fails alone.
//!
//! A background task follows the route. It starts a reader for a master that has none, which is how a subscription gets over a
//! failover. The subscription fails as a whole, and is left to the engine, when its last reader does, when one is refused for
//! good, or when a master's queues have changed.

use std::{
    convert::Infallible,
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anymq_core::{
    Consumer, Error, GroupSpec, Inbound, Result, Start, Token, adapter::next_check, async_trait,
};
use cheetah_string::CheetahString;
use futures::future::{join_all, select_all};
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, timeout_at},
};

use super::{
    broadcast,
    consumer::RocketMqConsumer,
    member::{self, Identity},
};
use crate::{
    admin::groups,
    connection::{Connection, Shard, TopicRoute},
    error,
};

/// How often the route is looked up, and how often while a replica group has no reader.
const CHECK_INTERVAL: Duration = Duration::from_secs(20);
const REPAIR_INTERVAL: Duration = Duration::from_millis(500);

/// How long a replica group may be without a reader before that is a stall. A failover takes less.
const STALL_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Subscriber {
    state: watch::Sender<State>,
    /// The reader to ask first. They take turns, so that a backlog on one keeps no other waiting.
    turn: AtomicUsize,
    supervisor: JoinHandle<()>,
}

#[derive(Default)]
struct State {
    /// One that has failed stays until it is replaced, since `close` reports its last commit.
    readers: Vec<Arc<Reader>>,
    /// Since when and why a replica group has had no reader.
    gap: Option<(Instant, Error)>,
    failure: Option<Error>,
}

struct Reader {
    replica_group: CheetahString,
    queues: u32,
    consumer: RocketMqConsumer,
}

impl Subscriber {
    pub(super) async fn start(connection: &Arc<Connection>, spec: &GroupSpec) -> Result<Self> {
        let route = prepare(connection, spec).await?;
        route.require_a_master()?;
        let mut supervisor = Supervisor {
            connection: connection.clone(),
            spec: spec.clone(),
            identity: spec.group().map(|_| Identity::new(connection, spec)),
            route: watch::Sender::new(route),
            state: watch::Sender::default(),
        };
        supervisor.start_readers().await?;
        if spec.group().is_none() {
            // A reader that starts later must not repeat what an earlier one has delivered.
            supervisor.spec = supervisor.spec.with_start(Start::Latest);
        }
        let state = supervisor.state.clone();
        let supervisor = connection.runtime.handle().spawn(async move {
            let Err(failure) = supervisor.run().await;
            supervisor.state.send_modify(|state| state.failure = Some(failure));
        });
        Ok(Self { state, turn: AtomicUsize::new(0), supervisor })
    }
}

async fn prepare(connection: &Connection, spec: &GroupSpec) -> Result<TopicRoute> {
    match spec.group() {
        Some(_) => groups::declare(connection, spec).await,
        None => broadcast::find_route(connection, spec).await,
    }
}

struct Supervisor {
    connection: Arc<Connection>,
    spec: GroupSpec,
    /// `None` without a group.
    identity: Option<Identity>,
    route: watch::Sender<TopicRoute>,
    state: watch::Sender<State>,
}

impl Supervisor {
    async fn run(&self) -> Result<Infallible> {
        loop {
            let has_gap = self.state.borrow().gap.is_some();
            let due = if has_gap { Instant::now() + REPAIR_INTERVAL } else { next_check(CHECK_INTERVAL) };
            _ = timeout_at(due, self.next_failure()).await;
            self.check_readers()?;
            // A look-up may wait for a silent broker, and the loss of the last reader must not.
            tokio::select! {
                repaired = self.repair() => repaired?,
                () = self.last_failure() => self.check_readers()?,
            }
        }
    }

    fn working(&self) -> Vec<Arc<Reader>> {
        let state = self.state.borrow();
        state.readers.iter().filter(|reader| reader.consumer.failure().is_none()).cloned().collect()
    }

    fn unread_shards(&self) -> Vec<Shard> {
        let working = self.working();
        let is_unread = |shard: &&Shard| working.iter().all(|reader| reader.replica_group != shard.group);
        self.route.borrow().shards.iter().filter(is_unread).cloned().collect()
    }

    async fn next_failure(&self) {
        let working = self.working();
        if !working.is_empty() {
            select_all(working.iter().map(|reader| Box::pin(reader.consumer.wait_for_failure()))).await;
        }
    }

    async fn last_failure(&self) {
        while !self.working().is_empty() {
            self.next_failure().await;
        }
    }

    /// Fails if no reader works, or if one was refused for good.
    fn check_readers(&self) -> Result<()> {
        let has_working = !self.working().is_empty();
        let failures: Vec<_> =
            self.state.borrow().readers.iter().filter_map(|reader| reader.consumer.failure()).collect();
        for failure in failures {
            if !has_working || !failure.is_temporary() {
                return Err(failure);
            }
            self.note_gap(failure);
        }
        Ok(())
    }

    fn note_gap(&self, cause: Error) {
        self.state.send_if_modified(|state| {
            if state.gap.is_none() {
                tracing::warn!(source = %self.spec, %cause, "lost one RocketMQ master; reading on from the others");
                state.gap = Some((Instant::now(), cause));
            }
            false
        });
    }

    /// Follows the route, and starts the readers that are missing. A look-up that fails changes nothing.
    async fn repair(&self) -> Result<()> {
        let name = self.route.borrow().name.clone();
        if let Ok(Some(route)) = self.connection.find_route(&name).await {
            self.follow(route)?;
        }
        let unread = self.unread_shards();
        if unread.is_empty() && self.state.borrow().gap.is_none() {
            return Ok(());
        }
        // A new master may lack the topic, the group and its last commits.
        if unread.is_empty() || unread.iter().any(|shard| shard.master.is_ok()) {
            match prepare(&self.connection, &self.spec).await {
                Ok(route) => self.follow(route)?,
                Err(error) if error.is_temporary() => return Ok(()),
                Err(error) => return Err(error),
            }
        }
        self.start_readers().await
    }

    fn follow(&self, route: TopicRoute) -> Result<()> {
        for reader in self.working() {
            let shard = route.shards.iter().find(|shard| shard.group == reader.replica_group);
            if shard.is_some_and(|shard| shard.counts.readable != reader.queues) {
                return Err(error::unavailable(format!("the queues of topic '{}' have changed", route.name)));
            }
        }
        self.route.send_replace(route);
        Ok(())
    }

    /// Starts a reader for each replica group that has none, where its master answers. It fails if then none works.
    async fn start_readers(&self) -> Result<()> {
        let shards = self.unread_shards();
        let mut outage = None;
        for started in join_all(shards.iter().map(|shard| self.start_reader(shard))).await {
            match started {
                Ok(()) => {}
                Err(error) if error.is_temporary() => outage = Some(error),
                Err(error) => return Err(error),
            }
        }
        match outage {
            Some(outage) if self.working().is_empty() => return Err(outage),
            Some(outage) => self.note_gap(outage),
            None => self.close_gap(),
        }
        Ok(())
    }

    async fn start_reader(&self, shard: &Shard) -> Result<()> {
        let master = shard.master.clone()?;
        let route = self.route.borrow().clone();
        let spec = match self.spec.buffer_bytes() {
            Some(bytes) => self.spec.clone().with_buffer_bytes(bytes / route.shards.len()),
            None => self.spec.clone(),
        };
        let consumer = match &self.identity {
            Some(identity) => {
                member::join(&self.connection, &spec, identity, &master, self.route.subscribe()).await?
            }
            None => broadcast::subscribe(&self.connection, &spec, &route.only(shard)).await?,
        };
        let reader = Reader { replica_group: master.name, queues: shard.counts.readable, consumer };
        self.state.send_modify(|state| {
            state.readers.retain(|earlier| earlier.replica_group != reader.replica_group);
            state.readers.push(Arc::new(reader));
        });
        Ok(())
    }

    /// Every listed replica group has a reader. Those of others that have failed are forgotten.
    fn close_gap(&self) {
        let working = self.working();
        if !working.is_empty() {
            self.state.send_modify(|state| {
                state.readers = working;
                state.gap = None;
            });
        }
    }
}

#[async_trait]
impl Consumer for Subscriber {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        let mut changes = self.state.subscribe();
        loop {
            let mut readers = match &*changes.borrow_and_update() {
                State { failure: Some(failure), .. } => return Err(failure.clone()),
                State { readers, .. } => readers.clone(),
            };
            let first = self.turn.fetch_add(1, Ordering::Relaxed) % readers.len();
            readers.rotate_left(first);
            let receiving = readers.iter().map(|reader| Box::pin(reader.receive_or_wait(max)));
            tokio::select! {
                biased;
                (messages, ..) = select_all(receiving) => return Ok(messages),
                _ = changes.changed() => {}
            }
        }
    }

    fn ack(&self, token: Token) {
        for reader in &self.state.borrow().readers {
            reader.consumer.ack_if_own(&token);
        }
    }

    fn stall(&self) -> Option<String> {
        let state = self.state.borrow();
        match &state.gap {
            Some((since, cause)) if since.elapsed() > STALL_AFTER => {
                Some(format!("a part of its queues is not read: {cause}"))
            }
            _ => state.readers.iter().find_map(|reader| reader.consumer.stall()),
        }
    }

    async fn close(&self) -> Result<()> {
        self.supervisor.abort();
        let readers = self.state.borrow().readers.clone();
        join_all(readers.iter().map(|reader| reader.consumer.close())).await.into_iter().collect()
    }
}

impl Reader {
    /// A failure is for the supervisor to judge.
    async fn receive_or_wait(&self, max: usize) -> Vec<Inbound> {
        match self.consumer.receive(max).await {
            Ok(messages) => messages,
            Err(_) => pending().await,
        }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.supervisor.abort();
    }
}
