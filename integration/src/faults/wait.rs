//! Waiting for a condition.

use std::time::Duration;

/// How long anything may take to come true. It is far above what a busy machine needs.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Whether `condition` came true within `patience`.
pub(super) async fn within(patience: Duration, mut condition: impl AsyncFnMut() -> bool) -> bool {
    let polling = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(patience, polling).await.is_ok()
}

pub(super) async fn until(what: &str, condition: impl AsyncFnMut() -> bool) {
    assert!(within(PATIENCE, condition).await, "waited in vain for {what}");
}
