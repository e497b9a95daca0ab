//! Peeking through a browser.

use std::time::Duration;

use tokio::time::timeout;

use crate::{backend::Consumer, error::Result, message::QueueMessage};

/// A broker may send no more until some are acked.
const WAIT_FOR_MORE: Duration = Duration::from_secs(2);

/// Up to `count` of the messages that a [browser](crate::MessageQueue::browse) gives. None is acked.
pub async fn first_messages(browser: &dyn Consumer, count: usize) -> Result<Vec<QueueMessage>> {
    let mut messages = Vec::new();
    while messages.len() < count {
        let wait = if messages.is_empty() { Duration::MAX } else { WAIT_FOR_MORE };
        let batch = timeout(wait, browser.receive(count - messages.len())).await.unwrap_or(Ok(Vec::new()))?;
        if batch.is_empty() {
            break;
        }
        messages.extend(batch.into_iter().map(|inbound| inbound.into_parts().0));
    }
    Ok(messages)
}
