//! Work for the engine, which Python starts on an event loop or waits for on its thread.

use std::{
    any::Any,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

use anymq::HandlerContext;
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use pyo3::{exceptions::PyRuntimeError, prelude::*};
use tokio::task::AbortHandle;

use crate::{
    convert::{Deferred, defer_result},
    mailbox::Mailbox,
    runtime::{Owned, runtime},
};

/// How often a thread that waits lets Python handle signals, such as Ctrl-C.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

pyo3::import_exception!(anymq.errors, InternalError);

/// The context of the handler on whose behalf an operation runs.
#[pyclass(frozen, module = "anymq._native")]
pub(crate) struct Context(pub(crate) HandlerContext);

#[pyclass(frozen, generic, module = "anymq._native")]
pub(crate) struct Operation(Owned<Mutex<Option<BoxFuture<'static, Deferred>>>>);

impl Operation {
    pub(crate) fn new<T>(
        work: impl IntoFuture<Output = anymq::Result<T>, IntoFuture: Send> + Send + 'static,
    ) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        Self::deferred(async { defer_result(work.await) })
    }

    /// For work without a value. Python would get an empty tuple for Rust's.
    pub(crate) fn done(
        work: impl IntoFuture<Output = anymq::Result<()>, IntoFuture: Send> + Send + 'static,
    ) -> Self {
        Self::new(async { work.await.map(|()| None::<bool>) })
    }

    pub(crate) fn deferred(work: impl Future<Output = Deferred> + Send + 'static) -> Self {
        Self(Owned::new(Mutex::new(Some(work.boxed()))))
    }

    fn spawn(
        &self,
        py: Python<'_>,
        context: Option<&Context>,
        report: impl FnOnce(Deferred) + Send + 'static,
    ) -> PyResult<Running> {
        let work = self.0.get()?.lock().take();
        let mut work = work.ok_or_else(|| PyRuntimeError::new_err("an operation runs only once"))?;
        if let Some(Context(context)) = context {
            work = context.clone().scope(work).boxed();
        }
        let reporting =
            AssertUnwindSafe(work).catch_unwind().map(|outcome| report(outcome.unwrap_or_else(panicked)));
        Ok(Running(Owned::new(runtime(py)?.spawn(reporting).abort_handle())))
    }
}

fn panicked(panic: Box<dyn Any + Send>) -> Deferred {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    let text = format!("anymq has panicked, which is a bug: {}", text.unwrap_or("no message"));
    Box::new(|_| Err(InternalError::new_err(text)))
}

#[pymethods]
impl Operation {
    fn start(
        &self,
        py: Python<'_>,
        mailbox: &Mailbox,
        callback: Py<PyAny>,
        context: Option<&Context>,
    ) -> PyResult<Running> {
        let sender = mailbox.sender()?;
        self.spawn(py, context, move |outcome| sender.post(Arc::new(callback), outcome))
    }

    fn wait(&self, py: Python<'_>, context: Option<&Context>) -> PyResult<Py<PyAny>> {
        let (report, outcome) = mpsc::channel();
        let running = self.spawn(py, context, move |outcome| _ = report.send(outcome))?;
        let outcome = Mutex::new(outcome);
        loop {
            match py.detach(|| outcome.lock().recv_timeout(SIGNAL_CHECK)) {
                Ok(outcome) => return outcome(py),
                Err(RecvTimeoutError::Timeout) => py.check_signals().inspect_err(|_| running.cancel())?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(InternalError::new_err(
                        "an operation has ended without an outcome, which is a bug",
                    ));
                }
            }
        }
    }

    /// For the tests, which have no other way to cause a panic.
    #[cfg(debug_assertions)]
    #[staticmethod]
    fn _panicking() -> Self {
        Self::done(async { panic!("on purpose") })
    }
}

#[pyclass(frozen, module = "anymq._native")]
pub(crate) struct Running(Owned<AbortHandle>);

#[pymethods]
impl Running {
    fn cancel(&self) {
        if let Some(task) = self.0.in_this_process() {
            task.abort();
        }
    }
}
