//! Starts a relay for each subscribed topic whose delay topic exists.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    thread::{self, Thread},
    time::Duration,
};

use anymq_core::{Result, Topic};
use parking_lot::Mutex;

use super::relay;
use crate::{
    admin,
    connection::Connection,
    threads::{self, Worker},
};

const INTERVAL: Duration = Duration::from_millis(500);

/// Held by every subscriber of one topic on a connection. The last to let go stops the relay.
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
#[derive(Default)]
pub(crate) struct Relays(Mutex<State>);

#[derive(Default)]
struct State {
    by_topic: HashMap<Topic, Weak<Relay>>,
    /// It runs while any topic has a subscriber.
    watcher: Option<Thread>,
}

impl Relays {
    /// Has the topic's delayed messages relayed for as long as the result is held.
    pub(crate) fn attend(connection: &Arc<Connection>, topic: &Topic) -> Result<Arc<Relay>> {
        let mut state = connection.relays.0.lock();
        let relay = state.by_topic.get(topic).and_then(Weak::upgrade).unwrap_or_default();
        state.by_topic.insert(topic.clone(), Arc::downgrade(&relay));
        if state.watcher.is_none() {
            let connection = connection.clone();
            let watcher =
                threads::builder().spawn(move || watch(&connection)).map_err(threads::cannot_start)?;
            state.watcher = Some(watcher.thread().clone());
        }
        Ok(relay)
    }

    pub(super) fn look_now(&self) {
        self.0.lock().watcher.iter().for_each(Thread::unpark);
    }

    /// The topics whose relay is not running. `None` ends the watcher.
    fn waiting(&self) -> Option<Vec<Topic>> {
        let mut state = self.0.lock();
        state.by_topic.retain(|_, relay| relay.strong_count() > 0);
        if state.by_topic.is_empty() {
            state.watcher = None;
            return None;
        }
        let is_waiting = |relay: &Weak<Relay>| relay.upgrade().is_some_and(|relay| !relay.is_running());
        Some(
            state
                .by_topic
                .iter()
                .filter(|(_, relay)| is_waiting(relay))
                .map(|(topic, _)| topic.clone())
                .collect(),
        )
    }
}

fn watch(connection: &Arc<Connection>) {
    for round in 0.. {
        let Some(topics) = connection.relays.waiting() else { return };
        if let Err(error) = look(connection, &topics, round) {
            tracing::debug!(%error, "could not look for delay topics");
        }
        thread::park_timeout(INTERVAL);
    }
}

/// Asks about all topics in one request. That needs a right which a user may lack, so each round also looks up one
/// topic by itself.
fn look(connection: &Arc<Connection>, topics: &[Topic], round: usize) -> Result<()> {
    let names: Vec<_> = topics.iter().map(|topic| connection.config.names.delay(topic).name).collect();
    let described =
        if names.len() > 1 { admin::described(connection, &names).unwrap_or_default() } else { vec![] };
    for (index, topic) in topics.iter().enumerate() {
        let is_candidate = described.get(index) == Some(&true) || index == round % topics.len();
        if is_candidate && admin::look_up(connection, &names[index])?.is_some() {
            let relay = connection.relays.0.lock().by_topic.get(topic).and_then(Weak::upgrade);
            if let Some(relay) = relay {
                let (connection, topic) = (connection.clone(), topic.clone());
                *relay.0.lock() = Some(Worker::start(move |stop| relay::run(&connection, &topic, stop))?);
            }
        }
    }
    Ok(())
}
