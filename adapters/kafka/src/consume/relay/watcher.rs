//! Starts a relay for each subscribed topic whose delay topic exists.
//!
//! One watcher thread runs for a connection while any topic has a subscriber. It alone starts relays, so no topic gets
//! two. A relay stops when its topic's last subscriber lets go of it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use anymq_core::{Result, Topic};
use parking_lot::Mutex;

use super::forward;
use crate::{
    admin::topics,
    connection::Connection,
    protocol::threads::{self, Worker},
};

/// How often the watcher looks for delay topics that other processes have made.
const INTERVAL: Duration = Duration::from_millis(500);

/// Held by every subscriber of one topic on a connection. It has no thread until the delay topic is found.
#[derive(Default)]
pub(crate) struct Relay(Mutex<Option<Worker>>);

impl Relay {
    /// Lets go, and if that stops the relay, waits for it to leave its group.
    pub(crate) async fn release(self: Arc<Self>) {
        if let Some(worker) = Arc::into_inner(self).and_then(|relay| relay.0.into_inner()) {
            worker.finish().await;
        }
    }

    fn is_running(&self) -> bool {
        self.0.lock().as_ref().is_some_and(Worker::is_running)
    }
}

/// The relays of one connection.
pub(crate) struct Relays {
    connection: Arc<Connection>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    by_topic: HashMap<Topic, Weak<Relay>>,
    has_watcher: bool,
}

impl Relays {
    pub(crate) fn new(connection: Arc<Connection>) -> Arc<Self> {
        Arc::new(Self { connection, state: Mutex::default() })
    }

    /// Has the topic's delayed messages relayed for as long as the result is held.
    pub(crate) fn acquire(self: &Arc<Self>, topic: &Topic) -> Result<Arc<Relay>> {
        let mut state = self.state.lock();
        let relay = state.by_topic.get(topic).and_then(Weak::upgrade).unwrap_or_default();
        state.by_topic.insert(topic.clone(), Arc::downgrade(&relay));
        if !state.has_watcher {
            let relays = self.clone();
            threads::builder().spawn(move || relays.watch()).map_err(threads::cannot_start)?;
            state.has_watcher = true;
        }
        Ok(relay)
    }

    fn watch(&self) {
        for round in 0.. {
            let Some(candidates) = self.topics_without_relay() else { return };
            if let Err(error) = self.start_relays(&candidates, round) {
                tracing::debug!(%error, "could not look for delay topics");
            }
            self.connection.delay_topic_found.wait_at_most(INTERVAL);
        }
    }

    /// The subscribed topics whose relay is not running. `None` means that no topic has a subscriber, and the watcher
    /// must end.
    fn topics_without_relay(&self) -> Option<Vec<Topic>> {
        let mut state = self.state.lock();
        state.by_topic.retain(|_, relay| relay.strong_count() > 0);
        if state.by_topic.is_empty() {
            state.has_watcher = false;
            return None;
        }
        let mut topics = Vec::new();
        for (topic, relay) in &state.by_topic {
            if relay.upgrade().is_some_and(|relay| !relay.is_running()) {
                topics.push(topic.clone());
            }
        }
        Some(topics)
    }

    /// Starts the relays of those `candidates` whose delay topics exist.
    ///
    /// It asks about all in one request. That needs a right which a user may lack, so each round also looks up one
    /// topic by itself.
    fn start_relays(&self, candidates: &[Topic], round: usize) -> Result<()> {
        let connection = &self.connection;
        let names: Vec<_> =
            candidates.iter().map(|topic| connection.config.names.delay(topic).name).collect();
        let described = if names.len() > 1 {
            topics::are_described(connection, &names).unwrap_or_default()
        } else {
            vec![]
        };
        for (index, topic) in candidates.iter().enumerate() {
            let should_look_up = described.get(index) == Some(&true) || index == round % candidates.len();
            if should_look_up && topics::look_up(connection, &names[index])?.is_some() {
                self.start_relay(topic)?;
            }
        }
        Ok(())
    }

    fn start_relay(&self, topic: &Topic) -> Result<()> {
        let Some(relay) = self.state.lock().by_topic.get(topic).and_then(Weak::upgrade) else {
            return Ok(());
        };
        let connection = self.connection.clone();
        let topic = topic.clone();
        *relay.0.lock() = Some(Worker::start(move |stop| forward::run(&connection, &topic, stop))?);
        Ok(())
    }
}
