//! A server's two receive loops, and its drain.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anymq_core::{QueueMessage, Result, engine::Lifecycle};
use tokio::{sync::mpsc, time::sleep};

use super::{intake, lending, state::ServerState, unacked::Unacked};
use crate::{
    calls::{
        client::Caller,
        envelope::{DmqKind, Envelope},
        waking::only_when_woken,
    },
    consumer::ReconnectingConsumer,
    service::Registration,
};

const CONTROL_BATCH: usize = 256;

/// How often a shutdown checks whether its handlers' calls have left the topic.
const OWN_CALLS_CHECK: Duration = Duration::from_millis(10);

pub(super) struct Receiver {
    pub(super) server: Arc<ServerState>,
    /// The calling side of the same `Mq`.
    pub(super) caller: Arc<Caller>,
}

impl Receiver {
    /// Serves until the server is stopped or a consumer fails. Then it drains, and closes the consumers.
    pub(super) async fn run(
        self,
        registration: Arc<Registration>,
        mut requests: ReconnectingConsumer,
        mut control: ReconnectingConsumer,
    ) -> Result<()> {
        let server = &self.server;
        let (listeners, sharing) = lending::start(server);
        // Streams need their credits until the drain is over.
        let controlling = async {
            let receiving = self.receive_control(&mut control, listeners);
            let outcome = server.abort.run_until_cancelled(receiving).await.transpose();
            server.stop.cancel();
            outcome
        };
        // Tokio's `join!` lets its parts take turns at being first, so requests cannot use up the task's budget every time.
        let beside_requests = only_when_woken(async { tokio::join!(controlling, sharing) });
        let (served, (controlled, ())) =
            tokio::join!(self.serve(&registration, &mut requests), beside_requests);
        _ = control.close().await;
        controlled.and(served)
    }

    async fn serve(&self, registration: &Registration, requests: &mut ReconnectingConsumer) -> Result<()> {
        let server = &self.server;
        let own_server = self.caller.add_own_server(server.hop.clone());
        let received = tokio::select! {
            biased;
            () = only_when_woken(self.stopped(registration)) => Ok(()),
            Err(error) = self.receive_requests(requests) => Err(error),
        };
        requests.begin_drain();
        server.admission.close_to_new_calls();
        server.tasks.close();
        server.nested_tasks.close();

        // The other servers get what waits here as soon as nothing that runs is unacked.
        let leaving = async {
            server.abort.run_until_cancelled(requests.recall()).await;
            requests.close().await
        };
        let draining = async {
            let limit = server.options.drain_timeout;
            let mut drained = registration.drain(limit, server.tasks.wait()).await;
            registration.handlers_have_ended();
            if drained.is_ok() {
                server.cx.services.wait_for_all_handlers().await;
                drop(own_server);
                drained = registration.drain(limit, server.nested_tasks.wait()).await;
            }
            server.admission.close();
            server.abort.cancel();
            server.tasks.wait().await;
            server.nested_tasks.wait().await;
            drained
        };
        let (closed, drained) = tokio::join!(leaving, draining);
        received.and(drained).and(closed)
    }

    /// Waits until the server should take no more requests. A shutdown first lets it take those that the `Mq`'s own handlers
    /// have sent and wait for, since it may be their only server.
    async fn stopped(&self, registration: &Registration) {
        let server = &self.server;
        server.stop.cancelled().await;
        if !server.cx.services.is_shutting_down() {
            return;
        }
        let own_calls_are_taken = async {
            while self.caller.has_handler_waiting_on(&server.topic, |id| server.calls.knows(id)) {
                sleep(OWN_CALLS_CHECK).await;
            }
        };
        _ = registration.drain(server.options.drain_timeout, own_calls_are_taken).await;
    }

    async fn receive_requests(&self, consumer: &mut ReconnectingConsumer) -> Result<Infallible> {
        loop {
            let (requests, bytes) = self.server.capacity.wait_for_room().await;
            for (message, ack) in consumer.receive(requests.min(consumer.fitting(bytes))).await? {
                let unacked = self.server.capacity.hold(&message, ack).await;
                intake::take(&self.server, &message, unacked);
            }
        }
    }

    async fn receive_control(
        &self,
        consumer: &mut ReconnectingConsumer,
        listeners: Vec<mpsc::UnboundedSender<QueueMessage>>,
    ) -> Result<Infallible> {
        loop {
            for (message, ack) in consumer.receive(CONTROL_BATCH).await? {
                if message.signal().is_some() {
                    listeners.iter().for_each(|listener| _ = listener.send(message.clone()));
                } else {
                    self.take_from_control(&message);
                }
                ack.ack();
            }
            tokio::task::consume_budget().await;
        }
    }

    fn take_from_control(&self, message: &QueueMessage) {
        let server = &self.server;
        match Envelope::read_from(message) {
            Ok(request) if request.kind == DmqKind::Request => {
                // A nested request is for the server whose call waits for it.
                if request.via().iter().rfind(|hop| hop.topic == server.hop.topic) == Some(&server.hop) {
                    intake::start(server, request, message, Unacked::default());
                }
            }
            Ok(signal) => server.calls.handle_signal(&signal),
            Err(error) => {
                tracing::warn!(topic = %server.topic, %error, "dropped a message on the control topic")
            }
        }
    }
}
