//! Telling live reply inboxes from abandoned ones, on a broker that does not know who reads a topic.
//!
//! The owner of an inbox writes heartbeats into it with [`keep_alive`], and its consumer leaves them out. [`stale`] finds
//! the inboxes that get none. What a heartbeat looks like is the backend's choice.

use std::{convert::Infallible, time::Duration};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

use crate::{backend::now_ms, error::Result, names::Topic};

const INTERVAL: Duration = Duration::from_secs(3);

/// An inbox with no message this young is a suspect.
const SILENCE: Duration = Duration::from_secs(30);

/// A suspect is stale if it gets no message in this time either. That needs no clock of the broker's, and gives an owner
/// time to come back from an outage.
const OBSERVATION: Duration = Duration::from_secs(8);

const CONCURRENT_PROBES: usize = 16;

/// Runs `beat` every few seconds until it fails. The first run comes after a pause, so write one heartbeat
/// yourself when the inbox is made.
pub async fn keep_alive<F>(mut beat: impl FnMut() -> F) -> Result<Infallible>
where
    F: Future<Output = Result<()>>,
{
    loop {
        sleep(INTERVAL).await;
        beat().await?;
    }
}

/// Two questions about an inbox. Both give `None` for one that cannot be read, which is then not taken for stale.
#[async_trait]
pub trait Probe: Sync {
    /// The offset after the inbox's last message.
    async fn end(&self, inbox: &Topic) -> Result<Option<u64>>;

    /// The same, but `None` if a message was stored at or after `since_ms`.
    async fn end_if_silent(&self, inbox: &Topic, since_ms: u64) -> Result<Option<u64>>;
}

/// Those of `inboxes` whose owners are gone. It takes some seconds if there is any suspect.
pub async fn stale(probe: &impl Probe, inboxes: Vec<Topic>) -> Result<Vec<Topic>> {
    let since_ms = now_ms().saturating_sub(SILENCE.as_millis() as u64);
    let suspects: Vec<(Topic, u64)> = stream::iter(inboxes)
        .map(|inbox| async move {
            let end = probe.end_if_silent(&inbox, since_ms).await?;
            Result::<_>::Ok(end.map(|end| (inbox, end)))
        })
        .buffered(CONCURRENT_PROBES)
        .try_filter_map(|suspect| async { Ok(suspect) })
        .try_collect()
        .await?;
    if !suspects.is_empty() {
        sleep(OBSERVATION).await;
    }
    stream::iter(suspects)
        .map(|(inbox, end)| async move {
            let is_unmoved = probe.end(&inbox).await? == Some(end);
            Ok(is_unmoved.then_some(inbox))
        })
        .buffered(CONCURRENT_PROBES)
        .try_filter_map(|stale| async { Ok(stale) })
        .try_collect()
        .await
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;

    /// The inboxes are named for how they behave. `beats` counts the heartbeats in the one whose clock is behind.
    #[derive(Default)]
    struct Inboxes {
        beats: AtomicU64,
    }

    #[async_trait]
    impl Probe for Inboxes {
        async fn end(&self, inbox: &Topic) -> Result<Option<u64>> {
            Ok(match inbox.as_str() {
                "behind" => Some(self.beats.load(Ordering::Relaxed)),
                "deleted" => None,
                _ => Some(7),
            })
        }

        async fn end_if_silent(&self, inbox: &Topic, _: u64) -> Result<Option<u64>> {
            match inbox.as_str() {
                "busy" => Ok(None),
                "deleted" => Ok(Some(7)),
                _ => self.end(inbox).await,
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_an_inbox_that_stays_silent_is_stale() {
        let probe = Inboxes::default();
        let inboxes = ["busy", "behind", "abandoned", "deleted"].map(|name| Topic::new(name).unwrap());
        let beating = keep_alive(|| async {
            probe.beats.fetch_add(1, Ordering::Relaxed);
            Ok(())
        });
        tokio::select! {
            ended = beating => panic!("{ended:?}"),
            found = stale(&probe, inboxes.to_vec()) => assert_eq!(found.unwrap(), [inboxes[2].clone()]),
        }
    }
}
