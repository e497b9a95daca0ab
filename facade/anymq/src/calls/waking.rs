//! Keeps a busy task from polling its quiet parts in vain.

use futures::{StreamExt, stream::FuturesUnordered};

/// Runs a future that is polled only when it has been woken itself, and not whenever another in its task has.
pub(super) async fn only_when_woken<F: Future>(future: F) -> F::Output {
    // The set gives its one future a waker of its own.
    FuturesUnordered::from_iter([future]).select_next_some().await
}
