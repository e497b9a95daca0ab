//! A server's two receive loops, and its drain.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anymq_core::{Error, QueueMessage, Result, codes};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::{
    execute::{self, Unacked},
    replier::Replier,
    session::Incoming,
    state::ServerState,
};
use crate::{
    calls::envelope::{DmqKind, DmqMessage, Extension, PartialEnvelope},
    consumer::ReconnectingConsumer,
    publish::WhenFull,
    service::Registration,
};

const CONTROL_BATCH: usize = 256;
const FORWARD_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Receiver {
    server: Arc<ServerState>,
    /// One permit for each request that may be unacked.
    prefetch: Arc<Semaphore>,
    /// One task for each message that is not settled.
    tasks: TaskTracker,
}

impl Receiver {
    pub(super) fn new(server: ServerState, prefetch: usize) -> Self {
        Self {
            server: Arc::new(server),
            prefetch: Arc::new(Semaphore::new(prefetch)),
            tasks: TaskTracker::new(),
        }
    }

    /// Serves until the server is stopped or a consumer fails. Then it drains, and closes the consumers.
    pub(super) async fn run(
        self,
        registration: Arc<Registration>,
        mut requests: ReconnectingConsumer,
        mut control: ReconnectingConsumer,
    ) -> Result<()> {
        let server = &self.server;
        let stop = &server.stop;
        let serving = async {
            let received = stop.run_until_cancelled(self.receive_requests(&mut requests)).await.transpose();
            requests.begin_drain();
            server.admission.close_to_new_calls();
            self.tasks.close();
            let drained = registration.drain(server.options.drain_timeout, self.tasks.wait()).await;
            server.admission.close();
            server.abort.cancel();
            self.tasks.wait().await;
            received.and(drained)
        };
        // Streams need their credits until the drain is over.
        let controlling = async {
            let outcome =
                server.abort.run_until_cancelled(self.receive_control(&mut control)).await.transpose();
            stop.cancel();
            outcome
        };
        let (served, controlled) = tokio::join!(serving, controlling);
        let (closed, _) = tokio::join!(requests.close(), control.close());
        controlled.and(served).and(closed)
    }

    async fn receive_requests(&self, consumer: &mut ReconnectingConsumer) -> Result<Infallible> {
        loop {
            // Wait until there is room for at least one.
            drop(self.prefetch.acquire().await);
            for (message, ack) in consumer.receive(self.prefetch.available_permits().max(1)).await? {
                let Ok(permit) = self.prefetch.clone().acquire_owned().await else { continue };
                let unacked = Unacked::new(ack, permit);
                match DmqMessage::read_from(&message) {
                    Ok(request) if request.kind == DmqKind::Request => self.start(request, message, unacked),
                    Ok(signal) => self.forward_signal(signal, unacked),
                    Err(error) => self.refuse(readable_part(&message), error, unacked),
                }
            }
        }
    }

    async fn receive_control(&self, consumer: &mut ReconnectingConsumer) -> Result<Infallible> {
        let server = &self.server;
        loop {
            for (message, ack) in consumer.receive(CONTROL_BATCH).await? {
                match DmqMessage::read_from(&message) {
                    Ok(request) if request.kind == DmqKind::Request => {
                        // A nested request is for the server whose call waits for it.
                        if request.via().iter().rfind(|hop| hop.topic == server.hop.topic)
                            == Some(&server.hop)
                        {
                            self.start(request, message, Unacked::default());
                        }
                    }
                    Ok(signal) => server.calls.handle_signal(&signal),
                    Err(error) => {
                        tracing::warn!(topic = %server.topic, %error, "dropped a message on the control topic")
                    }
                }
                ack.ack();
            }
            tokio::task::consume_budget().await;
        }
    }

    /// Queues a request, and runs it in a task of its own once it has a permit.
    fn start(&self, request: DmqMessage, message: QueueMessage, unacked: Unacked) {
        let admission = &self.server.admission;
        let queued =
            admission.reply_address(&request).and_then(|inbox| Ok((inbox, admission.enqueue(&request)?)));
        let (inbox, permit) = match queued {
            Ok(queued) => queued,
            Err(error) => return self.refuse(request, error, unacked),
        };
        // Without the box, each future that it passes through would have room for a copy.
        let incoming = Box::new(Incoming { request, message, inbox });
        let server = self.server.clone();
        self.tasks.spawn(async move {
            if let Some(_permit) = permit.await {
                execute::execute(&server, incoming, unacked).await;
            }
        });
    }

    /// Acks a request that cannot run, after telling its caller if that is possible.
    fn refuse(&self, request: DmqMessage, error: Error, unacked: Unacked) {
        let server = self.server.clone();
        tracing::warn!(topic = %server.topic, id = request.message_id(), %error, "refused a request");
        self.tasks.spawn(async move {
            if let Ok(inbox) = server.admission.reply_address(&request) {
                Replier::new(&server, inbox, &request)
                    .fail_briefly(codes::REMOTE_HANDLER, error.message())
                    .await;
            }
            unacked.ack();
        });
    }

    /// Handles a signal on the request topic. openJiuwen's callers send a STOP only there, where it may reach the
    /// wrong server, so that one is passed on to all.
    fn forward_signal(&self, signal: DmqMessage, unacked: Unacked) {
        let server = self.server.clone();
        self.tasks.spawn(async move {
            let is_ours = server.calls.is_running(&signal.message_id);
            server.calls.handle_signal(&signal);
            if signal.kind == DmqKind::Stop && signal.extension.is_none() && !is_ours {
                let publisher = &server.cx.publisher;
                let stop = DmqMessage { extension: Some(Extension::default()), ..signal };
                if let Ok(stop) = publisher.prepare(stop.wrap(QueueMessage::default())) {
                    _ = publisher
                        .send_one(&server.topic.control(), stop, FORWARD_TIMEOUT, WhenFull::Exceed)
                        .await;
                }
            }
            unacked.ack();
        });
    }
}

/// A request with what can be read of a message that cannot be decoded.
fn readable_part(message: &QueueMessage) -> DmqMessage {
    let PartialEnvelope { message_id, reply_topic, sender_id, receiver_id } =
        PartialEnvelope::read(message.body());
    let request = DmqMessage::bare(DmqKind::Request, &message_id, &sender_id, &receiver_id);
    DmqMessage { reply_topic: reply_topic.into(), ..request }
}
