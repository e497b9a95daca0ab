//! Requests that must not be cut off.

use crate::error::{Error, ErrorKind, Result};

/// Runs `request` in a task of its own, which goes on when the returned future is dropped.
///
/// The engine may drop any call to a backend. Use this where a request that is cut off would leave something on the
/// broker, such as a member that nobody removes. The result of a request that was given up is dropped when it comes,
/// so its `Drop` should undo it. If the runtime stops the error is `Closed`, and if the request panics it is `Backend`.
pub async fn run_to_completion<T: Send + 'static>(
    request: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    match tokio::spawn(request).await {
        Ok(outcome) => outcome,
        Err(lost) => {
            let kind = if lost.is_panic() { ErrorKind::Backend } else { ErrorKind::Closed };
            Err(Error::new(kind, "the task of a request has ended without an answer").with_source(lost))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::{
        sync::oneshot,
        time::{sleep, timeout},
    };

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_that_is_given_up_still_ends() {
        let (finish, finished) = oneshot::channel();
        let request = run_to_completion(async {
            sleep(Duration::from_secs(2)).await;
            Ok(finish.send("answered"))
        });
        assert!(timeout(Duration::from_secs(1), request).await.is_err());
        assert_eq!(finished.await, Ok("answered"));
    }
}
