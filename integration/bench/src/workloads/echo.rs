//! Calls by clients that have none with anymq's guarantees: a topic for requests, and an inbox for replies.
//!
//! As in anymq, both messages are confirmed, and a request's ack does not wait for its reply. Unlike there, a call
//! returns with its reply even if the request's confirmation is still to come.
//!
//! The like-for-like client sends them in anymq's envelope. The stripped program adds a timeout, and a [`Server`] with anymq's
//! guarantees.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{
    StreamExt,
    channel::{mpsc, oneshot},
};
use parking_lot::Mutex;
use rivals::client::Client;
use tokio::time::timeout;

use super::{calls, envelope::Envelope, stripped_server::Server};
use crate::{
    clients::{self, Consumers},
    message::{Message, Payload},
    plan::{Contender, Run},
    process,
    record::Figures,
};

/// More than the calls in flight, so that no call waits for the confirmation of another.
const WINDOW: usize = 1000;

pub const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn call(run: &Run) -> Result<Figures> {
    let calling: Arc<dyn Client> = clients::connect(run, &run.topic).await?.into();
    let serving: Arc<dyn Client> = clients::connect(run, &run.inbox()).await?.into();
    let (requests, replies) = (outbox(calling.clone()), outbox(serving.clone()));
    let payload = Arc::new(Payload::new(run.shape().bytes));
    let waiting = Arc::new(Mutex::new(HashMap::<u64, oneshot::Sender<Result<()>>>::new()));

    let (has_envelope, is_stripped) = (run.is_like_anymq(), run.contender == Contender::Stripped);
    let (expected, callers) = (payload.clone(), waiting.clone());
    let on_reply = move |id, body: &[u8]| {
        // Nobody waits for a repeat.
        let Some(caller) = callers.lock().remove(&id) else { return Ok(()) };
        if has_envelope {
            _ = caller.send(expected.check(id, Envelope::read(body)?.payload.as_bytes()));
        } else {
            _ = caller.send(expected.check(id, body));
        }
        Ok(())
    };
    let stripped_server = Server::default();
    let on_request = move |id, body: &[u8]| {
        let reply = if is_stripped {
            stripped_server.answer(id, Envelope::read(body)?)?
        } else if has_envelope {
            Some(Envelope::read(body)?.reply(id)?)
        } else {
            Some(Message { id, key: None, body: body.to_vec() })
        };
        if let Some(reply) = reply {
            replies.unbounded_send(reply)?;
        }
        Ok(())
    };
    let inbox = Consumers::start(&*calling, &[run.inbox()], on_reply).await?;
    let server = Consumers::start(&*serving, &run.topics(), on_request).await?;

    let figures = calls::time(run, move |id| {
        let (caller, reply) = oneshot::channel();
        waiting.lock().insert(id, caller);
        let request = if has_envelope {
            process::or_exit(Envelope::request(id, payload.text(id), TIMEOUT))
        } else {
            Message { id, key: None, body: payload.body(id) }
        };
        let sent = requests.unbounded_send(request);
        async move {
            sent?;
            if is_stripped { timeout(TIMEOUT, reply).await?? } else { reply.await? }
        }
    });
    let figures = figures.await;
    tokio::try_join!(inbox.stop(), server.stop())?;
    figures
}

fn outbox(client: Arc<dyn Client>) -> mpsc::UnboundedSender<Message> {
    let (sender, messages) = mpsc::unbounded();
    tokio::spawn(async move { process::or_exit(client.publish(messages.boxed(), WINDOW).await) });
    sender
}
