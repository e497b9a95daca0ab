//! A Python function as the engine's handler. Each attempt goes through a mailbox, and Python reports how it has ended.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use anymq::{Error, ErrorKind, HandlerContext, HandlerError, HandlerResult};
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::sync::{mpsc, oneshot};

use crate::{
    convert::{Json, defer, duration, json},
    mailbox::{Callback, Mailbox, Sender},
    operation::{Context, Operation},
    runtime::Owned,
};

#[pyclass(frozen, from_py_object, module = "anymq._native")]
#[derive(Clone)]
pub(crate) struct Handler {
    sender: Arc<Sender>,
    on_start: Callback,
    on_cancel: Callback,
}

#[pymethods]
impl Handler {
    #[new]
    fn new(mailbox: &Mailbox, on_start: Py<PyAny>, on_cancel: Py<PyAny>) -> PyResult<Self> {
        Ok(Self { sender: mailbox.sender()?, on_start: Arc::new(on_start), on_cancel: Arc::new(on_cancel) })
    }
}

impl Handler {
    /// Starts an attempt at `subject`, and gives its reply, if it has one. Dropping the future cancels the attempt.
    pub(crate) fn start<T>(
        &self,
        subject: T,
        chunks: Option<mpsc::Sender<Json>>,
    ) -> impl Future<Output = HandlerResult<Option<Json>>> + use<T>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        let (report, outcome) = oneshot::channel();
        let unfinished = Unfinished { context: HandlerContext::current(), report, chunks };
        let attempt = Attempt { number, unfinished: Owned::new(Mutex::new(Some(unfinished))) };
        self.sender.post(self.on_start.clone(), defer((attempt, subject)));
        let mut guard = CancelOnDrop { handler: self.clone(), number: Some(number) };
        async move {
            let outcome = guard.handler.sender.closed.run_until_cancelled(outcome).await;
            guard.disarm();
            let loop_has_ended = || Err(HandlerError::release("the handler's event loop has ended"));
            outcome.and_then(Result::ok).unwrap_or_else(loop_has_ended)
        }
    }
}

struct CancelOnDrop {
    handler: Handler,
    number: Option<u64>,
}

impl CancelOnDrop {
    fn disarm(&mut self) {
        self.number = None;
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let Some(number) = self.number {
            self.handler.sender.post(self.handler.on_cancel.clone(), defer(number));
        }
    }
}

#[pyclass(frozen, module = "anymq._native")]
pub(crate) struct Attempt {
    #[pyo3(get)]
    number: u64,
    unfinished: Owned<Mutex<Option<Unfinished>>>,
}

struct Unfinished {
    context: HandlerContext,
    report: oneshot::Sender<HandlerResult<Option<Json>>>,
    chunks: Option<mpsc::Sender<Json>>,
}

impl Attempt {
    fn finish(&self, outcome: HandlerResult<Option<Json>>) -> PyResult<()> {
        if let Some(unfinished) = self.unfinished.get()?.lock().take() {
            _ = unfinished.report.send(outcome);
        }
        Ok(())
    }
}

#[pymethods]
impl Attempt {
    /// A task that outlives its handler, or a forked child, is no part of the handler.
    fn context(&self) -> Option<Context> {
        self.unfinished
            .in_this_process()?
            .lock()
            .as_ref()
            .map(|unfinished| Context(unfinished.context.clone()))
    }

    fn send_chunk(&self, chunk: &[u8]) -> PyResult<Operation> {
        let chunk = json(chunk)?;
        let chunks = self.unfinished.get()?.lock().as_ref().and_then(|unfinished| unfinished.chunks.clone());
        Ok(Operation::done(async move {
            let ended = || Error::new(ErrorKind::Closed, "the stream has ended");
            chunks.ok_or_else(ended)?.send(chunk).await.map_err(|_| ended())
        }))
    }

    fn succeed(&self, reply: Option<&[u8]>) -> PyResult<()> {
        self.finish(Ok(reply.map(json).transpose()?))
    }

    fn fail(&self, failure: &Failure) -> PyResult<()> {
        self.finish(Err(failure.to_error()))
    }
}

/// A handler's exception, in the engine's terms.
#[pyclass(frozen, module = "anymq._native")]
pub(crate) struct Failure {
    text: String,
    code: i32,
    retry_after: Option<std::time::Duration>,
    permanent: bool,
    release: bool,
}

#[pymethods]
impl Failure {
    #[new]
    #[pyo3(signature = (text, *, code = 0, retry_after = None, permanent = false, release = false))]
    fn new(
        text: &Bound<'_, pyo3::types::PyString>,
        code: i32,
        retry_after: Option<&Bound<'_, PyAny>>,
        permanent: bool,
        release: bool,
    ) -> PyResult<Self> {
        let retry_after = retry_after.map(duration).transpose()?;
        Ok(Self { text: text.to_string_lossy().into(), code, retry_after, permanent, release })
    }
}

impl Failure {
    pub(crate) fn to_error(&self) -> HandlerError {
        let text = self.text.clone();
        let error = match self.retry_after {
            _ if self.release => HandlerError::release(text),
            _ if self.permanent => HandlerError::permanent(text),
            Some(wait) => HandlerError::retry_after(wait, text),
            None => HandlerError::new(text),
        };
        error.with_code(self.code)
    }
}
