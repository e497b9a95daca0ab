//! A server's side of work sharing: a request that waits here runs on a server that is idle.

use std::sync::Arc;

use anymq_core::{Feature, QueueMessage};
use futures::future::join_all;
use tokio::sync::mpsc;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    execute::is_overdue,
    intake,
    queue::{Queue, Waiting},
    state::ServerState,
};
use crate::{
    calls::envelope::{DmqKind, Envelope},
    consumer::AckHandle,
    sharing::{Exchange, Lane, LoanEnd, Wish, Workers},
};

/// Gives where to send the signals of the control topic, and the future that acts on them until the drain is over.
pub(super) fn start(
    server: &Arc<ServerState>,
) -> (Vec<mpsc::UnboundedSender<QueueMessage>>, impl Future<Output = ()>) {
    let mut queues = Vec::new();
    if server.cx.connection.capabilities.has(Feature::WorkSharing) {
        queues.push((Lane::Calls, server.admission.calls()));
        queues.extend(server.admission.streams.as_ref().map(|streams| (Lane::Streams, streams)));
    }
    // A server of the first release warns of what is no envelope, and ignores a credit for a call that it does not have.
    let blank = Envelope::bare(DmqKind::Credit, "sharing", "", "").wrap(QueueMessage::default());
    let mut listeners = Vec::new();
    let mut exchanges = Vec::new();
    for (lane, queue) in queues {
        let (listener, heard) = mpsc::unbounded_channel();
        let blank = blank.clone();
        listeners.push(listener);
        exchanges.push(async move {
            let workers = ServerQueue { server, queue };
            Exchange::new(&server.cx, &workers, server.topic.control(), lane, blank)
                .run(heard, &server.abort)
                .await;
        });
    }
    (listeners, async {
        join_all(exchanges).await;
    })
}

struct ServerQueue<'a> {
    server: &'a Arc<ServerState>,
    queue: &'a Queue,
}

impl Workers for ServerQueue<'_> {
    /// A drain waits for the token.
    type Loan = (Waiting, TaskTrackerToken);

    fn has_backlog(&self) -> bool {
        self.queue.has_backlog()
    }

    async fn wait_for_backlog(&self) {
        self.queue.wait_for_backlog().await;
    }

    fn free_slots(&self) -> usize {
        // Every request passes the queue of calls first.
        let ServerState { admission, capacity, cx, .. } = &**self.server;
        self.queue
            .free_permits()
            .min(admission.calls().free_permits())
            .min(capacity.room_for(cx.config().max_payload()))
    }

    fn lend(&self) -> Option<(QueueMessage, u32, Self::Loan)> {
        let server = self.server;
        loop {
            let token = server.tasks.token();
            let mut request = self.queue.lend()?;
            if !request.unacked.claim() {
                continue;
            }
            let Waiting { incoming, unacked } = &mut request;
            // An idempotent call's second copy stays unacked until one of them is over, which the borrower sees to.
            let is_needless = !server.options.idempotent && server.calls.knows(incoming.id());
            if is_needless || is_overdue(server, incoming, server.cx.now_ms()) {
                unacked.ack();
            } else {
                return Some((incoming.message.clone(), 0, (request, token)));
            }
        }
    }

    /// A borrowed request starts at once or comes back, so there is nothing to recall.
    fn wish(&self, _: &Self::Loan) -> Wish {
        Wish::Finish
    }

    fn end_loan(&self, (mut request, _token): Self::Loan, end: LoanEnd) {
        // A call that may have started runs again only if it is idempotent.
        if end == LoanEnd::Returned || (end == LoanEnd::Lost && self.server.options.idempotent) {
            request.unacked.release_claim();
            intake::enqueue(self.server, 0, request);
        } else {
            self.server.calls.mark_over(request.incoming.id());
            request.unacked.ack();
        }
    }

    async fn borrow(&self, message: QueueMessage, _: u32, ack: AckHandle) {
        if self.free_slots() > 0
            && let Some(unacked) = self.server.capacity.try_borrow(&message, ack)
        {
            intake::take(self.server, &message, unacked);
        }
    }
}
