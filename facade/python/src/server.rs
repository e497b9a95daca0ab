//! Servers, their options and their requests.

use std::sync::Arc;

use anymq::{HandlerResult, Serve};
use futures::{Stream, StreamExt, stream};
use pyo3::prelude::*;
use tokio::sync::mpsc;

use crate::{
    convert::{Json, duration},
    handler::Handler,
    message::Message,
    operation::Operation,
    runtime::Owned,
};

pub(crate) fn with_option(options: Serve, name: &str, value: &Bound<'_, PyAny>) -> PyResult<Option<Serve>> {
    Ok(Some(match name {
        "concurrency" => options.concurrency(value.extract()?),
        "idempotent" => options.idempotent(value.extract()?),
        "reply_to_inboxes_only" => options.reply_to_inboxes_only(value.extract()?),
        "drain_timeout" => options.drain_timeout(duration(value)?),
        _ => return Ok(None),
    }))
}

pub(crate) async fn start(
    mut options: Serve,
    invoke: Option<Handler>,
    stream: Option<Handler>,
) -> anymq::Result<Server> {
    if let Some(handler) = invoke {
        options = options.on_invoke(move |request| handler.start(Request(request), None));
    }
    if let Some(handler) = stream {
        options =
            options.on_stream(move |request| std::future::ready(Ok(chunks(&handler, Request(request)))));
    }
    Ok(Server(Owned::new(Arc::new(options.start().await?))))
}

/// What the handler yields, and then its failure, if any.
fn chunks(handler: &Handler, request: Request) -> impl Stream<Item = HandlerResult<Json>> + use<> {
    let (sender, mut chunks) = mpsc::channel(1);
    let attempt = handler.start(request, Some(sender));
    let failure = stream::once(attempt).filter_map(async |outcome| outcome.err().map(Err));
    stream::poll_fn(move |task| chunks.poll_recv(task)).map(Ok).chain(failure)
}

#[pyclass(frozen, module = "anymq._native")]
pub(crate) struct Server(Owned<Arc<anymq::Server>>);

#[pymethods]
impl Server {
    fn close(&self) -> PyResult<Operation> {
        let server = self.0.get()?.clone();
        Ok(Operation::done(async move { server.drain().await }))
    }

    fn wait_closed(&self) -> PyResult<Operation> {
        let server = self.0.get()?.clone();
        Ok(Operation::done(async move { server.closed().await }))
    }
}

#[pyclass(frozen, module = "anymq._native")]
pub(crate) struct Request(anymq::Request<Json>);

#[pymethods]
impl Request {
    #[getter]
    fn json(&self) -> &str {
        self.0.payload().get()
    }

    #[getter]
    fn id(&self) -> &str {
        self.0.id()
    }

    #[getter]
    fn remaining(&self) -> Option<f64> {
        self.0.remaining().map(|remaining| remaining.as_secs_f64())
    }

    #[getter]
    fn message(&self) -> Message {
        Message(self.0.message().clone())
    }
}
