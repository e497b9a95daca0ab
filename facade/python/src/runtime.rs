//! The process's tokio runtime, and what must not be touched after a fork.

use std::process;

use anymq::{Error, ErrorKind};
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};

use crate::convert::exception;

/// One interpreter cannot keep more busy.
const WORKER_THREADS: usize = 2;

/// It starts at its first use in each process, and never ends. Only a thread that has the GIL may call this, so that no fork finds
/// its lock held.
pub(crate) fn runtime(_: Python<'_>) -> PyResult<&'static Runtime> {
    static RUNTIME: Mutex<Option<(u32, &'static Runtime)>> = Mutex::new(None);
    let mut known = RUNTIME.lock();
    if let Some((_, runtime)) = known.filter(|(owner, _)| *owner == process::id()) {
        return Ok(runtime);
    }
    let runtime = Builder::new_multi_thread()
        .worker_threads(WORKER_THREADS)
        .thread_name("anymq")
        .enable_all()
        .build()?;
    Ok(known.insert((process::id(), Box::leak(Box::new(runtime)))).1)
}

/// A value of the process that made it. A forked child lacks the threads behind it, and shares its sockets with the parent.
pub(crate) struct Owned<T> {
    owner: u32,
    value: Option<T>,
}

impl<T> Owned<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { owner: process::id(), value: Some(value) }
    }

    pub(crate) fn in_this_process(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| self.owner == process::id())
    }

    pub(crate) fn get(&self) -> PyResult<&T> {
        self.in_this_process().ok_or_else(|| {
            let text = "this belongs to a connection that was made before the process forked; connect again in the child";
            exception(Error::new(ErrorKind::Closed, text))
        })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.owner != process::id() {
            std::mem::forget(self.value.take());
        }
    }
}
