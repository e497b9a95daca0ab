//! One request that has its permit: whether it runs, how often, and when it is acked.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

use super::{
    incoming::Incoming,
    queue::Waiting,
    replier::Replier,
    session::{Outcome, Session},
    state::ServerState,
    table::{Controls, Entry},
    unacked::Unacked,
};
use crate::{
    calls::{envelope::DmqMessage, flow::CREDIT_TIMEOUT},
    time::{after, outage_backoff},
};

const OVERDUE_WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(super) async fn execute(server: &ServerState, request: Waiting) {
    let Waiting { incoming, mut unacked } = request;
    let id = incoming.request.message_id.clone();
    let (controls, now_ms) = loop {
        if !unacked.claim() {
            return;
        }
        let now_ms = server.cx.now_ms();
        if is_overdue(server, &incoming, now_ms) {
            warn_of_overdue(server, &incoming, now_ms);
            return unacked.ack();
        }
        match server.calls.begin(&id, incoming.request.enable_stream) {
            Entry::New(controls) => break (controls, now_ms),
            // The broker may no longer accept the first copy's ack, so this one stays unacked until the call is over.
            Entry::Running(ended) if server.options.idempotent => ended.cancelled().await,
            Entry::Running(_) | Entry::Over => return unacked.ack(),
        }
        if server.abort.is_cancelled() {
            return;
        }
    };
    let deadline = end_by_ms(&incoming.request).map(|end_ms| after(Duration::from_millis(end_ms - now_ms)));

    if incoming.request.enable_stream {
        unacked.release_bytes();
    }
    if !server.options.idempotent {
        unacked.ack();
        run_once(server, incoming, &controls, deadline).await;
        server.calls.finish(&id);
    } else if Box::pin(run_until_over(server, incoming, &controls, deadline, &unacked)).await {
        server.calls.finish(&id);
        unacked.ack();
    } else {
        server.calls.forget(&id);
    }
}

/// Runs an idempotent call, and again whenever an outage keeps its reply from being sent. There is no nack, so nobody else
/// would run it while this server holds the request.
///
/// It is false if the call is left to the broker: the request was taken back, or the server drains.
async fn run_until_over(
    server: &ServerState,
    incoming: Box<Incoming>,
    controls: &Controls,
    deadline: Option<Instant>,
    unacked: &Unacked,
) -> bool {
    let mut backoff = outage_backoff();
    let has_flow_control =
        incoming.request.extension.as_ref().is_some_and(|extension| extension.window.is_some());
    let mut credits = controls.credits.as_ref().filter(|_| has_flow_control).map(watch::Sender::subscribe);
    let mut last_credit = Instant::now();
    loop {
        match run_once(server, incoming.clone(), controls, deadline).await {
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
        if let Some(credits) = &mut credits {
            if credits.borrow_and_update().has_changed() {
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
    controls: &Controls,
    deadline: Option<Instant>,
) -> Outcome {
    let session = Session {
        server,
        replier: Replier::new(server, incoming.inbox.clone(), &incoming.request),
        controls,
        deadline,
        span: server.cx.telemetry.serve(&server.topic, &incoming.request.message_id, &incoming.message),
    };
    session.run(incoming).await
}

/// When the caller stops waiting for the whole call, if ever.
fn end_by_ms(request: &DmqMessage) -> Option<u64> {
    request.expire_at.filter(|&seconds| seconds > 0.0).map(|seconds| (seconds * 1000.0).round() as u64)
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
    let start_by_ms = incoming.request.extension.as_ref().and_then(|extension| extension.start_by_ms);
    // An idempotent stream that runs again after a crash has long missed the time by which it had to start.
    let is_late_to_start = !server.options.idempotent && has_passed(start_by_ms);
    is_late_to_start
        || has_passed(end_by_ms(&incoming.request))
        || has_passed(incoming.message.expires_at_ms())
}
