//! Waiting for conditions, never for time.

use std::{fmt::Debug, sync::Arc, time::Duration};

use tokio::{sync::watch, time::timeout};

/// How long a condition may take to come true before the test fails.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

/// A list that handlers add to and a test waits on. Clones share it.
#[derive(Debug)]
pub struct Seen<T>(Arc<watch::Sender<Vec<T>>>);

impl<T> Clone for Seen<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for Seen<T> {
    fn default() -> Self {
        Self(Arc::new(watch::Sender::new(Vec::new())))
    }
}

impl<T: Clone + Debug> Seen<T> {
    /// Adds an item.
    pub fn push(&self, item: T) {
        self.0.send_modify(|items| items.push(item));
    }

    /// The items so far.
    pub fn now(&self) -> Vec<T> {
        self.0.borrow().clone()
    }

    /// The items, once there are at least `count`.
    pub async fn at_least(&self, count: usize) -> Vec<T> {
        self.until(&format!("{count} items"), |items| items.len() >= count).await
    }

    /// The items, once `condition` holds for them. Panics, naming `what`, if it never does.
    pub async fn until(&self, what: &str, mut condition: impl FnMut(&[T]) -> bool) -> Vec<T> {
        let mut watcher = self.0.subscribe();
        let met = timeout(PATIENCE, async { watcher.wait_for(|items| condition(items)).await.is_ok() }).await;
        let items = self.now();
        assert!(met.is_ok(), "waited in vain for {what}; saw {}, ending {:?}", items.len(), items.last());
        items
    }
}

/// Waits until `condition` holds. Panics, naming `what`, if it never does.
pub async fn eventually<F: Future<Output = bool>>(what: &str, mut condition: impl FnMut() -> F) {
    let polling = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    };
    assert!(timeout(PATIENCE, polling).await.is_ok(), "waited in vain for {what}");
}
