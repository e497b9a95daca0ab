//! The control topic of an unordered group. Most groups never need one, so a member opens it only once it is busy itself, or
//! finds that another has.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anymq_core::{GroupSpec, QueueMessage, Result, Topic};
use futures::future::join;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    exchange::{Exchange, Workers},
    finishing::{ANNOUNCE_INTERVAL, Finishing},
    signal::Lane,
};
use crate::{consumer::ReconnectingConsumer, context::Context};

/// The time between any two questions of one `Mq` about a control topic.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Lends and borrows until `stop`. If the broker refuses the control topic, the member goes on without.
pub(crate) async fn share_in_group(
    cx: &Arc<Context>,
    control: Topic,
    workers: &impl Workers,
    finishing: &Finishing,
    stop: &CancellationToken,
) {
    let outcome = match stop.run_until_cancelled(open_when_needed(cx, &control, workers, finishing)).await {
        Some(Ok(consumer)) => share(cx, &control, consumer, workers, finishing, stop).await,
        Some(Err(error)) => Err(error),
        None => Ok(()),
    };
    finishing.caught_up.cancel();
    if let Err(error) = outcome {
        tracing::warn!(topic = %control, %error, "this member cannot share slow work with the others");
    }
}

async fn open_when_needed(
    cx: &Arc<Context>,
    control: &Topic,
    workers: &impl Workers,
    finishing: &Finishing,
) -> Result<ReconnectingConsumer> {
    // The first question does not wait for its turn, since the member may be waiting to catch up.
    let mut is_needed = may_be_in_use(cx, control).await.unwrap_or(false);
    loop {
        if !std::mem::take(&mut is_needed) {
            finishing.caught_up.cancel();
            tokio::select! {
                () = workers.wait_for_backlog() => {}
                () = finishing.wait_for_own() => {}
                Ok(()) = wait_for_a_busy_member(cx, control) => {}
            }
        }
        match ReconnectingConsumer::open(cx, GroupSpec::broadcast(control.clone())).await {
            Err(error) if error.is_temporary() => {
                tracing::debug!(%error, "the control topic is not open yet")
            }
            opened => return opened,
        }
    }
}

async fn wait_for_a_busy_member(cx: &Context, control: &Topic) -> Result<()> {
    loop {
        let _turn = cx.probe_turn.lock().await;
        sleep(PROBE_INTERVAL).await;
        if may_be_in_use(cx, control).await? {
            return Ok(());
        }
    }
}

/// It is false while the broker is away, and fails if the broker will not tell.
async fn may_be_in_use(cx: &Context, control: &Topic) -> Result<bool> {
    match timeout(PROBE_TIMEOUT, cx.connection.backend.may_have_subscribers(control)).await {
        Ok(Ok(is_in_use)) => Ok(is_in_use),
        Ok(Err(error)) if !error.is_temporary() => {
            tracing::info!(topic = %control, %error, "cannot tell whether other members have work to share");
            Err(error)
        }
        _ => Ok(false),
    }
}

async fn share(
    cx: &Context,
    control: &Topic,
    mut consumer: ReconnectingConsumer,
    workers: &impl Workers,
    finishing: &Finishing,
    stop: &CancellationToken,
) -> Result<()> {
    let (pass_on, heard) = mpsc::unbounded_channel();
    let exchange = Exchange::new(cx, workers, control.clone(), Lane::Messages, QueueMessage::default());
    let catching_up = async {
        sleep(3 * ANNOUNCE_INTERVAL).await;
        finishing.caught_up.cancel();
    };
    let listening = async {
        tokio::select! {
            listened = listen(&mut consumer, finishing, pass_on) => listened,
            (never, ()) = join(finishing.keep_announcing(cx, control), catching_up) => match never {},
        }
    };
    let ((), listened) = tokio::join!(exchange.run(heard, stop), stop.run_until_cancelled(listening));
    finishing.send(cx, control).await;
    _ = consumer.close().await;
    listened.transpose().map(drop)
}

async fn listen(
    consumer: &mut ReconnectingConsumer,
    finishing: &Finishing,
    pass_on: mpsc::UnboundedSender<QueueMessage>,
) -> Result<Infallible> {
    loop {
        for (message, ack) in consumer.receive(256).await? {
            finishing.hear(&message);
            _ = pass_on.send(message);
            ack.ack();
        }
        tokio::task::consume_budget().await;
    }
}
