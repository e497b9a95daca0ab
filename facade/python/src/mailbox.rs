//! How Rust's threads reach Python without the GIL: they queue a call, and make a socket readable.

use std::{
    io::{Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    sync::Arc,
};

use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio_util::sync::CancellationToken;

use crate::{convert::Deferred, runtime::Owned};

/// A Python function, which any thread may hold.
pub(crate) type Callback = Arc<Py<PyAny>>;

/// Rust's end of a mailbox.
pub(crate) struct Sender {
    calls: Mutex<Vec<(Callback, Deferred)>>,
    /// The socket's two ends stay open together, so that a write never raises SIGPIPE.
    bell: UnixStream,
    listener: UnixStream,
    /// Cancelled once Python takes no more calls, as when its event loop has closed.
    pub(crate) closed: CancellationToken,
}

impl Sender {
    /// Has Python call `callback` with the value, or with its exception.
    pub(crate) fn post(&self, callback: Callback, value: Deferred) {
        let mut calls = self.calls.lock();
        if self.closed.is_cancelled() {
            return;
        }
        calls.push((callback, value));
        let is_first = calls.len() == 1;
        drop(calls);
        if is_first {
            self.ring();
        }
    }

    fn ring(&self) {
        // A socket that is full is readable already.
        _ = (&self.bell).write(&[0]);
    }

    fn take(&self) -> Vec<(Callback, Deferred)> {
        _ = (&self.listener).read(&mut [0; 64]);
        std::mem::take(&mut self.calls.lock())
    }
}

/// Python's end. Dropping it closes it.
#[pyclass(frozen, weakref, module = "anymq._native")]
pub(crate) struct Mailbox(Owned<Arc<Sender>>);

impl Mailbox {
    pub(crate) fn sender(&self) -> PyResult<Arc<Sender>> {
        self.0.get().cloned()
    }
}

#[pymethods]
impl Mailbox {
    #[new]
    fn new() -> PyResult<Self> {
        let (bell, listener) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        listener.set_nonblocking(true)?;
        let sender = Sender { calls: Mutex::default(), bell, listener, closed: CancellationToken::new() };
        Ok(Self(Owned::new(Arc::new(sender))))
    }

    fn fileno(&self) -> PyResult<i32> {
        Ok(self.0.get()?.listener.as_raw_fd())
    }

    fn take(&self, py: Python<'_>) -> PyResult<Vec<(Py<PyAny>, Py<PyAny>)>> {
        let calls = self.0.get()?.take().into_iter().map(|(callback, value)| {
            (callback.clone_ref(py), value(py).unwrap_or_else(|error| error.into_value(py).into_any()))
        });
        Ok(calls.collect())
    }

    fn ring(&self) -> PyResult<()> {
        self.0.get()?.ring();
        Ok(())
    }

    fn close(&self) {
        if let Some(sender) = self.0.in_this_process() {
            sender.closed.cancel();
            drop(sender.take());
        }
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.close();
    }
}
