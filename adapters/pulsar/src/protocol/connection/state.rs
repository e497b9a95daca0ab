//! What a connection has yet to write, and who waits for which answer. Nothing here waits or touches the socket.

use std::{collections::HashMap, mem};

use anymq_core::{Error, Result};
use bytes::BytesMut;
use pulsar::{
    Payload,
    message::Message,
    proto::{BaseCommand, CommandAck, CommandSend, MessageIdData},
};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{
    listener::Listener,
    sends::{PendingReceipt, Sends, producer_closed},
};
use crate::{
    error,
    protocol::{
        command::{answered_request, command},
        frame,
    },
};

const MAX_ACKS_PER_FRAME: usize = 4096;

/// Once there is a `failure`, every other field is empty and stays so.
#[derive(Default)]
pub(super) struct State {
    failure: Option<Error>,
    /// Frames that are not written yet.
    outgoing: BytesMut,
    /// By consumer id, the acks that are not in a frame yet.
    acks: HashMap<u64, Vec<MessageIdData>>,
    pings: Vec<oneshot::Sender<()>>,
    requests: HashMap<u64, oneshot::Sender<Box<BaseCommand>>>,
    consumers: HashMap<u64, Listener>,
    producers: HashMap<u64, Sends>,
}

impl State {
    pub(super) fn is_open(&self) -> bool {
        self.failure.is_none()
    }

    pub(super) fn check_open(&self) -> Result<()> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(()),
        }
    }

    pub(super) fn expect_pong(&mut self) -> Result<oneshot::Receiver<()>> {
        self.check_open()?;
        let (sender, receiver) = oneshot::channel();
        self.pings.push(sender);
        Ok(receiver)
    }

    pub(super) fn expect_answer(&mut self, request_id: u64) -> Result<oneshot::Receiver<Box<BaseCommand>>> {
        self.check_open()?;
        let (sender, receiver) = oneshot::channel();
        self.requests.insert(request_id, sender);
        Ok(receiver)
    }

    pub(super) fn forget_request(&mut self, request_id: u64) {
        self.requests.remove(&request_id);
    }

    pub(super) fn add_consumer(&mut self, id: u64, listener: Listener) -> Result<()> {
        self.check_open()?;
        self.consumers.insert(id, listener);
        Ok(())
    }

    pub(super) fn remove_consumer(&mut self, id: u64) {
        self.consumers.remove(&id);
    }

    pub(super) fn add_producer(&mut self, id: u64) -> Result<()> {
        self.check_open()?;
        self.producers.insert(id, Sends::default());
        Ok(())
    }

    pub(super) fn has_producer(&self, id: u64) -> bool {
        self.producers.contains_key(&id)
    }

    pub(super) fn remove_producer(&mut self, id: u64) {
        self.producers.remove(&id);
    }

    /// Queues a command behind all acks.
    pub(super) fn queue_command(&mut self, command: &impl prost::Message) {
        if self.is_open() {
            self.encode_acks();
            frame::encode(command, None, &mut self.outgoing);
        }
    }

    pub(super) fn has_acks(&self) -> bool {
        !self.acks.is_empty()
    }

    pub(super) fn queue_ack(&mut self, consumer_id: u64, id: MessageIdData) {
        if self.is_open() {
            self.acks.entry(consumer_id).or_default().push(id);
        }
    }

    /// Gives an entry its producer's next sequence number, and queues it.
    pub(super) fn queue_entry(
        &mut self,
        producer_id: u64,
        entry: &mut Payload,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Result<PendingReceipt> {
        self.check_open()?;
        let sends = self.producers.get_mut(&producer_id).ok_or_else(producer_closed)?;
        let (sequence_id, receipt) = sends.add(permit);
        entry.metadata.sequence_id = sequence_id;
        let num_messages = entry.metadata.num_messages_in_batch;
        let send = CommandSend { producer_id, sequence_id, num_messages, ..Default::default() };
        frame::encode(&command!(Send, send: send), Some(entry), &mut self.outgoing);
        Ok(receipt)
    }

    /// Exchanges all that is queued for an empty buffer.
    pub(super) fn swap_outgoing(&mut self, empty: &mut BytesMut) {
        self.encode_acks();
        mem::swap(&mut self.outgoing, empty);
    }

    fn encode_acks(&mut self) {
        for (consumer_id, ids) in self.acks.drain() {
            for ids in ids.chunks(MAX_ACKS_PER_FRAME) {
                let ack = CommandAck { consumer_id, message_id: ids.into(), ..Default::default() };
                frame::encode(&command!(Ack, ack: ack), None, &mut self.outgoing);
            }
        }
    }

    /// Passes a frame from the broker to whoever waits for it. If nobody does, it is dropped.
    pub(super) fn dispatch(&mut self, Message { command, payload }: Message) {
        if let Some(request_id) = answered_request(&command) {
            if let Some(request) = self.requests.remove(&request_id) {
                _ = request.send(Box::new(command));
            }
        } else if let Some(message) = command.message {
            if let Some(listener) = self.consumers.get(&message.consumer_id)
                && let Some(payload) = payload
            {
                listener.deliver(message, payload);
            }
        } else if let Some(receipt) = command.send_receipt {
            self.resolve_send(receipt.producer_id, receipt.sequence_id, Ok(()));
        } else if let Some(refusal) = command.send_error {
            let error = error::refused(refusal.error(), &refusal.message);
            let is_temporary = error.is_temporary();
            self.resolve_send(refusal.producer_id, refusal.sequence_id, Err(error));
            if is_temporary {
                // The next publish looks the topic up again, and opens a new producer.
                self.remove_producer(refusal.producer_id);
            }
        } else if let Some(closed) = command.close_producer {
            self.remove_producer(closed.producer_id);
        } else if let Some(closed) = command.close_consumer {
            if let Some(listener) = self.consumers.remove(&closed.consumer_id) {
                listener
                    .fail(error::unavailable("Pulsar closed the consumer, as it does when a topic moves"));
            }
        } else if command.pong.is_some() {
            for ping in self.pings.drain(..) {
                _ = ping.send(());
            }
        }
    }

    fn resolve_send(&mut self, producer_id: u64, sequence: u64, answer: Result<()>) {
        if let Some(sends) = self.producers.get_mut(&producer_id) {
            sends.resolve(sequence, answer);
        }
    }

    /// Ends the connection, and tells everyone who uses it. If it has failed before, the first reason stays.
    pub(super) fn fail(&mut self, why: Error) {
        if !self.is_open() {
            return;
        }
        // Requests and pings see their channel close, and then read `failure`.
        let open = mem::replace(self, Self { failure: Some(why.clone()), ..Self::default() });
        for listener in open.consumers.into_values() {
            listener.fail(why.clone());
        }
        for sends in open.producers.into_values() {
            sends.fail(&why);
        }
    }
}
