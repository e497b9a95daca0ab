//! The least that a call in memory takes: the envelope both ways, a bounded queue, a timeout, and a [`Server`] in a task of its own.
//!
//! Each request brings the channel for its reply, so there is no inbox.

use std::sync::Arc;

use anyhow::Result;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{calls, echo::TIMEOUT, envelope::Envelope, stripped_server::Server};
use crate::{
    message::{Message, Payload},
    plan::Run,
    process,
    record::Figures,
};

const QUEUE_LENGTH: usize = 1000;

type Call = (Message, oneshot::Sender<Message>);

pub async fn call(run: &Run) -> Result<Figures> {
    let (queue, queued) = mpsc::channel(QUEUE_LENGTH);
    tokio::spawn(async move { process::or_exit(serve(queued).await) });
    let payload = Arc::new(Payload::new(run.shape().bytes));
    calls::time(run, move |id| {
        let (queue, payload) = (queue.clone(), payload.clone());
        async move {
            let (caller, reply) = oneshot::channel();
            queue.send((Envelope::request(id, payload.text(id), TIMEOUT)?, caller)).await?;
            let reply = timeout(TIMEOUT, reply).await??;
            payload.check(id, Envelope::read(&reply.body)?.payload.as_bytes())
        }
    })
    .await
}

async fn serve(mut queued: mpsc::Receiver<Call>) -> Result<()> {
    let server = Server::default();
    while let Some((request, caller)) = queued.recv().await {
        if let Some(reply) = server.answer(request.id, Envelope::read(&request.body)?)? {
            _ = caller.send(reply);
        }
    }
    Ok(())
}
