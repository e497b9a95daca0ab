//! Telling a process that has run out of descriptors or threads from a broker that is down.
//!
//! A client that cannot open a socket often reports only that it got no answer, and some abort when they cannot start a
//! thread. So these checks take what is needed for a moment, and give it back.

use std::{io, sync::RwLock, thread};

use crate::error::{Error, ErrorKind, Result};

/// Fails unless the process can open about `count` more files or sockets. The error is temporary, and names the limit.
pub fn check_open_files(count: usize) -> Result<()> {
    let pipes: io::Result<Vec<_>> = (0..count.div_ceil(2)).map(|_| io::pipe()).collect();
    pipes.map(drop).map_err(|error| out_of_files(&error))
}

/// The same error, if `error` says that the process or the system has no file descriptor left.
pub fn explain_out_of_files(error: &io::Error) -> Option<Error> {
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    (cfg!(unix) && matches!(error.raw_os_error(), Some(ENFILE | EMFILE))).then(|| out_of_files(error))
}

fn out_of_files(error: &io::Error) -> Error {
    let text = format!(
        "this process has run out of file descriptors: {error}; raise its limit on open files (`ulimit -n`), or use \
         fewer subscriptions"
    );
    Error::new(ErrorKind::Unavailable, text)
}

/// Fails unless the process can start `count` more threads. It blocks until they have started and ended.
pub fn check_threads(count: usize) -> Result<()> {
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let closed = gate.write();
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, || drop(gate.read()));
        let threads: io::Result<Vec<_>> = (0..count).map(spawn).collect();
        drop(closed);
        // The end of the scope would wait only for their work, after which they still count against the limit.
        for thread in threads.map_err(out_of_threads)? {
            _ = thread.join();
        }
        Ok(())
    })
}

/// The error for a thread that could not be started. It is temporary, and names the limit.
pub fn out_of_threads(error: io::Error) -> Error {
    let text = format!(
        "this process cannot start another thread: {error}; raise its limit on threads (`ulimit -u`, or the \
         container's `pids` limit), or use fewer subscriptions"
    );
    Error::new(ErrorKind::Unavailable, text)
}
