//! What a server does with each message that comes: a request is queued and handed to a task, or refused.

use std::{sync::Arc, time::Duration};

use anymq_core::{Error, QueueMessage, Result, codes};
use tokio::{sync::OwnedSemaphorePermit, time::sleep};

use super::{
    execute::{execute, is_overdue},
    incoming::{Address, Incoming},
    queue::{Queue, Turn, Waiting},
    replier::Replier,
    state::{Job, ServerState},
    unacked::Unacked,
};
use crate::{
    calls::envelope::{DmqKind, Envelope, Extension, PartialEnvelope},
    publish::WhenFull,
};

const FORWARD_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a stream that has no room to wait stays, before it goes to the end of the topic.
const REQUEUE_PAUSE: Duration = Duration::from_millis(250);

/// Takes a message that was published to the server's topic.
pub(super) fn take(server: &Arc<ServerState>, message: &QueueMessage, unacked: Unacked) {
    match Envelope::read_from(message) {
        Ok(request) if request.kind == DmqKind::Request => start(server, request, message, unacked),
        Ok(signal) => forward_signal(server, signal.into_owned(), unacked),
        Err(error) => refuse(server, &readable_part(message), error, unacked),
    }
}

pub(super) fn start(
    server: &Arc<ServerState>,
    request: Envelope<'_>,
    message: &QueueMessage,
    unacked: Unacked,
) {
    let admission = &server.admission;
    match admission.reply_address(&request).and_then(|inbox| Ok((inbox, admission.depth(&request)?))) {
        Ok((inbox, depth)) => {
            enqueue(
                server,
                depth,
                Waiting { incoming: Box::new(Incoming::new(request, message, inbox)), unacked },
            );
        }
        Err(error) => refuse(server, &request, error, unacked),
    }
}

/// Queues a request, and runs it once it has a permit.
pub(super) fn enqueue(server: &Arc<ServerState>, depth: usize, request: Waiting) {
    let turn = server.admission.queue(depth).join(request);
    let tasks = if depth == 0 { &server.tasks } else { &server.nested_tasks };
    let job = Job { server: server.clone(), depth, turn, token: tasks.token() };
    if let Err(job) = server.spare_task.hand_over(job) {
        tokio::spawn(server.id.as_handler(run_jobs(job)));
    }
}

/// Runs a request, and further ones for as long as this task is the server's spare.
async fn run_jobs(mut job: Job) {
    loop {
        let server = &job.server;
        let turn = match (job.turn.await, &server.admission.streams) {
            (Turn::Run(request, permit), Some(streams)) if job.depth == 0 && request.incoming.is_stream => {
                Box::pin(move_to_streams(server, streams, request, permit)).await
            }
            (turn, _) => turn,
        };
        match turn {
            Turn::Run(request, _permit) => execute(server, request).await,
            Turn::Closed(request) => Box::pin(give_back(server, request)).await,
            Turn::Gone => {}
        }
        let Some(next) = server.spare_task.stand_by() else { return };
        // A spare task must neither keep its server alive nor hold up a drain.
        drop((job.server, job.token));
        let Ok(next) = next.await else { return };
        job = next;
    }
}

/// Trades a stream's permit for one of the streams' own, so that slow streams keep no call out.
///
/// If it has to wait, later calls start ahead of it. A broker that stores offsets would deliver those again after a crash while
/// the stream is unacked, so it is acked now, unless running twice does no harm.
async fn move_to_streams(
    server: &ServerState,
    streams: &Queue,
    mut request: Waiting,
    permit: OwnedSemaphorePermit,
) -> Turn {
    let room = server.waiting_streams.try_reserve(&request.incoming.message);
    let mut permit = Some(permit);
    if room.is_none() && streams.free_permits() == 0 {
        permit = None;
        if requeue(server, &mut request).await {
            return Turn::Gone;
        }
    }
    if !server.options.idempotent {
        if !request.unacked.claim() {
            return Turn::Closed(request);
        }
        request.unacked.ack();
    }
    let turn = streams.join(request);
    drop(permit);
    turn.await
}

/// Moves a stream to the end of the topic, so that the calls behind it can be received. It is false if that failed.
async fn requeue(server: &ServerState, Waiting { incoming, unacked }: &mut Waiting) -> bool {
    sleep(REQUEUE_PAUSE).await;
    if !unacked.claim() {
        return true;
    }
    let is_wanted = !server.calls.is_over(incoming.id()) && !is_overdue(server, incoming, server.cx.now_ms());
    if is_wanted && publish_again(server, incoming).await.is_err() {
        unacked.release_claim();
        return false;
    }
    unacked.ack();
    true
}

async fn publish_again(server: &ServerState, incoming: &Incoming) -> Result<()> {
    server.cx.publisher.send_one(&server.topic, &incoming.message, FORWARD_TIMEOUT, WhenFull::Exceed).await
}

/// Leaves a request that will not run here to the other servers. One that was acked must be published again for that.
async fn give_back(server: &ServerState, request: Waiting) {
    if !request.unacked.is_acked() {
        return;
    }
    if let Err(error) = publish_again(server, &request.incoming).await {
        let id = request.incoming.id();
        tracing::warn!(topic = %server.topic, id, %error, "cannot pass a waiting stream on to the other servers");
    }
}

/// Acks a request that cannot run, after telling its caller if that is possible.
fn refuse(server: &Arc<ServerState>, request: &Envelope<'_>, error: Error, mut unacked: Unacked) {
    if !unacked.claim() {
        return;
    }
    tracing::warn!(topic = %server.topic, id = &*request.message_id, %error, "refused a request");
    let address = server.admission.reply_address(request).map(|inbox| Address::new(request, inbox));
    let owned = server.clone();
    server.tasks.spawn(async move {
        if let Ok(address) = address {
            Replier::new(&owned, address).fail_briefly(codes::REMOTE_HANDLER, error.message()).await;
        }
        unacked.ack();
    });
}

/// Handles a signal on the request topic. openJiuwen's callers send a STOP only there, where it may reach the
/// wrong server, so that one is passed on to all.
fn forward_signal(server: &Arc<ServerState>, signal: Envelope<'static>, mut unacked: Unacked) {
    if !unacked.claim() {
        return;
    }
    let owned = server.clone();
    server.tasks.spawn(async move {
        let is_ours = owned.calls.is_running(&signal.message_id);
        owned.calls.handle_signal(&signal);
        if signal.kind == DmqKind::Stop && signal.extension.is_none() && !is_ours {
            let publisher = &owned.cx.publisher;
            let stop = Envelope { extension: Some(Extension::default()), ..signal };
            if let Ok(stop) = publisher.prepare(stop.wrap(QueueMessage::default())) {
                _ = publisher
                    .send_one(&owned.topic.control(), &stop, FORWARD_TIMEOUT, WhenFull::Exceed)
                    .await;
            }
        }
        unacked.ack();
    });
}

/// A request with what can be read of a message that cannot be decoded.
fn readable_part(message: &QueueMessage) -> Envelope<'static> {
    let PartialEnvelope { message_id, reply_topic, sender_id, receiver_id } =
        PartialEnvelope::read(message.body());
    let request = Envelope::bare(DmqKind::Request, &message_id, &sender_id, &receiver_id);
    Envelope { reply_topic: reply_topic.into(), ..request }.into_owned()
}
