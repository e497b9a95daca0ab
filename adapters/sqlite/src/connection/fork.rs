//! Keeping a forked child away from the files that its parent had open.
//!
//! The child inherits SQLite's record of the locks, but not the locks. Its own new connection would take none, and the parent
//! could then delete the log under it, with confirmed messages.

use std::{
    process,
    sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst},
};

use anymq_core::{Error, ErrorKind, Result};

// A lock could be held at the fork, by a thread that the child lacks.
static OPEN_CONNECTIONS: AtomicUsize = AtomicUsize::new(0);
static OPENED_BY: AtomicU32 = AtomicU32::new(0);

/// Counts as an open connection until it is dropped.
pub(super) struct ForkGuard(());

impl ForkGuard {
    pub(super) fn new() -> Result<Self> {
        if OPEN_CONNECTIONS.load(SeqCst) > 0 && OPENED_BY.load(SeqCst) != process::id() {
            let text = "this process was forked while its parent had a SQLite file open, and SQLite's locks do not survive that; \
                        connect only after the fork, or start the child afresh, as Python's `spawn` does";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        OPENED_BY.store(process::id(), SeqCst);
        OPEN_CONNECTIONS.fetch_add(1, SeqCst);
        Ok(Self(()))
    }
}

impl Drop for ForkGuard {
    fn drop(&mut self) {
        OPEN_CONNECTIONS.fetch_sub(1, SeqCst);
    }
}
