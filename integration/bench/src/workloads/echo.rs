//! Calls by clients that have none with anymq's guarantees: a topic for requests, and an inbox for replies.
//!
//! As in anymq, both messages are confirmed, and a request's ack does not wait for its reply. Unlike there, a call
//! returns with its reply even if the request's confirmation is still to come.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use futures::{
    StreamExt,
    channel::{mpsc, oneshot},
};
use parking_lot::Mutex;
use rivals::client::Client;

use super::calls;
use crate::{
    clients::{self, Consumers},
    message::{Message, Payload},
    plan::Run,
    process,
    record::Figures,
};

/// More than the calls in flight, so that no call waits for the confirmation of another.
const WINDOW: usize = 1000;

pub async fn call(run: &Run) -> Result<Figures> {
    let calling: Arc<dyn Client> = clients::connect(run, &run.topic).await?.into();
    let serving: Arc<dyn Client> = clients::connect(run, &run.inbox()).await?.into();
    let (requests, replies) = (outbox(calling.clone()), outbox(serving.clone()));
    let payload = Arc::new(Payload::new(run.shape().bytes));
    let waiting = Arc::new(Mutex::new(HashMap::<u64, oneshot::Sender<Result<()>>>::new()));

    let (expected, callers) = (payload.clone(), waiting.clone());
    let on_reply = move |id, body: &[u8]| {
        // Nobody waits for a repeat.
        let caller = callers.lock().remove(&id);
        drop(caller.map(|caller| caller.send(expected.check(id, body))));
        Ok(())
    };
    let on_request =
        move |id, body: &[u8]| Ok(replies.unbounded_send(Message { id, key: None, body: body.to_vec() })?);
    let inbox = Consumers::start(&*calling, &[run.inbox()], on_reply).await?;
    let server = Consumers::start(&*serving, &run.topics(), on_request).await?;

    let figures = calls::time(run, move |id| {
        let (caller, reply) = oneshot::channel();
        waiting.lock().insert(id, caller);
        let sent = requests.unbounded_send(Message { id, key: None, body: payload.body(id) });
        async move {
            sent?;
            reply.await?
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
