//! One request that has its permit: whether it runs, how often, and when it is acked.

use std::{pin::pin, time::Duration};

use futures::future::Abortable;
use tokio::{sync::watch, time::Instant};

use super::{
    incoming::Incoming,
    queue::Waiting,
    replier::Replier,
    request::Request,
    session::{Outcome, Session},
    state::ServerState,
    table::{Controls, Credits, Entry},
    unacked::Unacked,
};
use crate::{
    calls::flow::CREDIT_TIMEOUT,
    time::{after, outage_backoff},
};

const OVERDUE_WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(super) async fn execute(server: &ServerState, request: Waiting) {
    let Waiting { incoming, mut unacked } = request;
    let key = server.calls.key(incoming.id());
    let (Controls { stop, credits }, now_ms) = loop {
        if !unacked.claim() {
            return;
        }
        let now_ms = server.cx.now_ms();
        if is_overdue(server, &incoming, now_ms) {
            warn_of_overdue(server, &incoming, now_ms);
            return unacked.ack();
        }
        match server.calls.begin(key, incoming.is_stream) {
            Entry::New(controls) => break (controls, now_ms),
            // The broker may no longer accept the first copy's ack, so this one stays unacked until the call is over.
            Entry::Running(ended) if server.options.idempotent => ended.cancelled().await,
            Entry::Running(_) | Entry::Over => return unacked.ack(),
        }
        if server.abort.is_cancelled() {
            return;
        }
    };
    let deadline = incoming.end_by_ms.map(|end_ms| after(Duration::from_millis(end_ms - now_ms)));

    if incoming.is_stream {
        unacked.release_bytes();
    }
    if !server.options.idempotent {
        unacked.ack();
        _ = Abortable::new(pin!(run_once(server, incoming, credits.as_ref(), deadline)), stop).await;
        return server.calls.finish(key);
    }
    let runs = Box::pin(run_until_over(server, incoming, credits.as_ref(), deadline, &unacked));
    let is_over = Abortable::new(runs, stop).await.unwrap_or(true);
    if is_over {
        server.calls.finish(key);
        unacked.ack();
    } else {
        server.calls.forget(key);
    }
}

/// Runs an idempotent call, and again whenever an outage keeps its reply from being sent. There is no nack, so nobody else
/// would run it while this server holds the request.
///
/// It is false if the call is left to the broker: the request was taken back, or the server drains.
async fn run_until_over(
    server: &ServerState,
    incoming: Box<Incoming>,
    credits: Option<&Credits>,
    deadline: Option<Instant>,
    unacked: &Unacked,
) -> bool {
    let mut backoff = outage_backoff();
    let has_flow_control = incoming.extension.as_ref().is_some_and(|extension| extension.window.is_some());
    let mut read = credits.filter(|_| has_flow_control).map(watch::Sender::subscribe);
    let mut last_credit = Instant::now();
    loop {
        match run_once(server, incoming.clone(), credits, deadline).await {
            Outcome::Over => return true,
            Outcome::CutOff => return false,
            Outcome::ReplyLost => {}
        }
        if server.stop.run_until_cancelled(backoff.wait()).await.is_none() || unacked.is_recalled() {
            return false;
        }
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return true;
        }
        // A run may end before it can notice that the reader of its stream has died.
        if let Some(read) = &mut read {
            if read.borrow_and_update().has_changed() {
                last_credit = Instant::now();
            } else if last_credit.elapsed() >= CREDIT_TIMEOUT {
                return true;
            }
        }
    }
}

async fn run_once(
    server: &ServerState,
    incoming: Box<Incoming>,
    credits: Option<&Credits>,
    deadline: Option<Instant>,
) -> Outcome {
    let Incoming { address, payload, is_stream, extension, message, .. } = *incoming;
    let span = server.cx.telemetry.serve(&server.topic, &address.id, &message);
    let request = Request { payload, id: address.id.clone(), deadline, message };
    let mut replier = Replier::new(server, address);
    if server.options.idempotent && is_stream && extension.is_some() {
        replier = replier.with_new_run();
    }
    Session { server, replier, credits, deadline, span }.run(request, is_stream, extension).await
}

fn warn_of_overdue(server: &ServerState, incoming: &Incoming, now_ms: u64) {
    let mut last = server.overdue_warning.lock();
    if last.is_some_and(|at| at.elapsed() < OVERDUE_WARNING_INTERVAL) {
        return;
    }
    *last = Some(Instant::now());
    tracing::warn!(
        topic = %server.topic,
        caller = incoming.message.producer(),
        age_ms = incoming.message.timestamp_ms().map(|sent_ms| now_ms.saturating_sub(sent_ms)),
        "dropping requests that are past their deadline; unless they have waited that long, the caller's clock is behind this one"
    );
}

pub(super) fn is_overdue(server: &ServerState, incoming: &Incoming, now_ms: u64) -> bool {
    let has_passed = |at_ms: Option<u64>| at_ms.is_some_and(|at_ms| at_ms <= now_ms);
    let start_by_ms = incoming.extension.as_ref().and_then(|extension| extension.start_by_ms);
    // An idempotent stream that runs again after a crash has long missed the time by which it had to start.
    let is_late_to_start = !server.options.idempotent && has_passed(start_by_ms);
    is_late_to_start || has_passed(incoming.end_by_ms) || has_passed(incoming.message.expires_at_ms())
}
