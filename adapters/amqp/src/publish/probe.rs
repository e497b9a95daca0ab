//! Asking whether any queue is bound to a topic. AMQP has no such request, but it returns a message that none takes.

use std::time::Duration;

use anymq_core::{Error, ErrorKind, Result, Topic};
use lapin::{BasicProperties, options::BasicPublishOptions};
use tokio::{sync::Mutex, time::Instant};

use super::channels::{PublishChannel, PublishChannels};
use crate::{connection::Client, error, names};

/// How long a refusal is repeated without asking. The broker logs each one.
const REFUSAL_MEMORY: Duration = Duration::from_secs(300);

/// One channel serves all control topics, since they share an exchange. It has one message in flight at a time.
#[derive(Default)]
pub(crate) struct Probe(Mutex<State>);

#[derive(Default)]
struct State {
    channel: Option<PublishChannel>,
    refusal: Option<(Instant, Error)>,
}

impl Probe {
    pub(crate) async fn is_bound(
        &self,
        client: &Client,
        channels: &PublishChannels,
        topic: &Topic,
    ) -> Result<bool> {
        let mut state = self.0.lock().await;
        if let Some((at, refusal)) = &state.refusal
            && at.elapsed() < REFUSAL_MEMORY
        {
            return Err(refusal.clone());
        }
        let answer = ask(&mut state.channel, client, channels, topic).await;
        if let Err(error) = &answer
            && error.kind() == ErrorKind::Auth
        {
            state.refusal = Some((Instant::now(), error.clone()));
        }
        answer
    }

    /// Lets go of the channel. A question that is under way has taken it, and fails with its connection.
    pub(crate) fn clear(&self) {
        if let Ok(mut state) = self.0.try_lock() {
            state.channel = None;
        }
    }
}

/// The channel is out of its slot meanwhile, so that it closes if this future is dropped, and no later question is
/// given this one's answer.
async fn ask(
    slot: &mut Option<PublishChannel>,
    client: &Client,
    channels: &PublishChannels,
    topic: &Topic,
) -> Result<bool> {
    let target = match slot.take() {
        Some(target) if target.is_open() => target,
        _ => channels.open(client, topic).await?,
    };
    if target.connection.is_blocked() {
        return Err(error::blocked(ErrorKind::Unavailable));
    }
    let route = names::route(&client.config, topic)?;
    let options = BasicPublishOptions { mandatory: true, immediate: false };
    // It expires at once in a queue whose subscriber is not ready for it.
    let properties = BasicProperties::default().with_expiration("0".into());
    let publish = async {
        target.channel.basic_publish(route.exchange, route.key, options, &[], properties).await?.await
    };
    let was_returned = publish.await.map_err(error::interrupted)?.take_message().is_some();
    *slot = Some(target);
    Ok(!was_returned)
}
