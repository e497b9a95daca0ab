//! Getting over an exchange that is deleted under running programs.
//!
//! Its bindings go with it, and the broker tells nobody. An exchange that was simply made again would confirm and drop every
//! message. So each client that finds one missing leaves it so until all running subscribers have noticed, and publishes
//! nothing until they have had time to bind their queues again.

use std::{collections::HashMap, time::Duration};

use anymq_core::{Error, ErrorKind, Result};
use lapin::types::ShortString;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::names::{BACKUP, EXCHANGE, INTACT, ORIGINAL};

/// How often a subscriber looks at its exchange.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_secs(3);

/// For how long one look serves all subscribers of a connection.
const SIGHTING_HOLDS_FOR: Duration = Duration::from_secs(1);

/// By when every running subscriber has looked.
pub(crate) const NOTICED_AFTER: Duration = Duration::from_secs(5);

/// By when they have subscribed again.
const BOUND_AFTER: Duration = Duration::from_secs(9);

/// When one connection last saw each exchange. Another connection may lead to a broker that never had it.
#[derive(Default)]
pub(crate) struct SeenExchanges(Mutex<HashMap<ShortString, Instant>>);

impl SeenExchanges {
    pub(crate) fn insert(&self, exchange: &ShortString) {
        self.0.lock().insert(exchange.clone(), Instant::now());
    }

    pub(crate) fn contains(&self, exchange: &ShortString) -> bool {
        self.0.lock().contains_key(exchange)
    }

    /// The exchange that goes when this one is deleted, and that nobody but anymq makes again, if that is known to exist.
    pub(crate) fn witness_of(&self, exchange: &ShortString) -> Option<ShortString> {
        let is_watched = exchange.as_str() == EXCHANGE && self.contains(&BACKUP.into());
        // The first stays away, so it also shows a deletion that others have mended since the last look.
        [ORIGINAL, INTACT]
            .into_iter()
            .map(ShortString::from)
            .find(|witness| is_watched && self.contains(witness))
    }

    /// Says whether it had been seen.
    pub(crate) fn remove(&self, exchange: &ShortString) -> bool {
        self.0.lock().remove(exchange).is_some()
    }

    pub(crate) fn is_fresh(&self, exchange: &ShortString) -> bool {
        self.0.lock().get(exchange).is_some_and(|at| at.elapsed() < SIGHTING_HOLDS_FOR)
    }
}

/// When a client found each exchange deleted.
#[derive(Default)]
pub(crate) struct DeletedExchanges(Mutex<HashMap<ShortString, Instant>>);

impl DeletedExchanges {
    pub(crate) fn insert(&self, exchange: &ShortString) {
        tracing::error!(
            %exchange,
            "an exchange was deleted with its bindings; declare its groups again, or those without a running member may \
             miss messages"
        );
        self.0.lock().insert(exchange.clone(), Instant::now());
    }

    pub(crate) fn contains(&self, exchange: &ShortString) -> bool {
        self.0.lock().contains_key(exchange)
    }

    pub(crate) fn check_may_create(&self, exchange: &ShortString) -> Result<()> {
        self.check_elapsed(exchange, NOTICED_AFTER)
    }

    pub(crate) fn check_may_publish(&self, exchange: &ShortString) -> Result<()> {
        self.check_elapsed(exchange, BOUND_AFTER)
    }

    fn check_elapsed(&self, exchange: &ShortString, wait: Duration) -> Result<()> {
        match self.0.lock().get(exchange) {
            Some(found) if found.elapsed() < wait => Err(unbound(exchange)),
            _ => Ok(()),
        }
    }
}

/// The error while subscribers may still bind their queues again.
pub(crate) fn unbound(exchange: &ShortString) -> Error {
    let text = format!(
        "the exchange {:?} has lost bindings; waiting for subscribers to bind again",
        exchange.as_str()
    );
    Error::new(ErrorKind::Unavailable, text)
}
