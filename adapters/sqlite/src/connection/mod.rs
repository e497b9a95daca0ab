//! The open file. SQLite blocks, so each connection has a thread that runs its statements.

mod fork;
mod members;
mod open;
mod upkeep;
mod watch;
mod worker;

use std::{
    sync::{Arc, mpsc},
    thread,
};

use anymq_core::{Error, ErrorKind, Result, adapter::process_limits::out_of_threads};
use rusqlite::Connection;
use tokio::sync::oneshot;

use self::worker::{Request, Worker, Write};
pub(crate) use self::{
    members::{Member, Members},
    worker::Commit,
};
use crate::{
    config::Config,
    error::{Failure, Outcome},
};

/// Clones share the thread, which ends with the last of them.
#[derive(Clone)]
pub(crate) struct Database {
    pub(crate) config: Arc<Config>,
    pub(crate) members: Arc<Members>,
    requests: mpsc::Sender<Request>,
}

impl Database {
    pub(crate) async fn open(config: Config) -> Result<Self> {
        let (requests, receiver) = mpsc::channel();
        let database = Self { config: Arc::new(config), members: Arc::new(Members::new()), requests };
        let (config, members) = (database.config.clone(), database.members.clone());
        let (report, opened) = oneshot::channel();
        let work = move || match Worker::open(config, members) {
            Ok(worker) => {
                _ = report.send(Ok(()));
                worker.run(&receiver);
            }
            Err(error) => _ = report.send(Err(error)),
        };
        thread::Builder::new().name("anymq-sqlite".into()).spawn(work).map_err(out_of_threads)?;
        opened.await.map_err(|_| closed())??;
        Ok(database)
    }

    /// Runs queries. They need no lock, so a process that is stopped in a write does not fail them.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        queries: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        _ = self.requests.send(Request::Read(Box::new(move |db| _ = answer.send(queries(db)))));
        answered.await.map_err(|_| closed())?.map_err(|failure| failure.explain(&self.config.path))
    }

    /// Runs statements in a transaction that other writes may share, and gives their result once that is committed.
    ///
    /// If this future is dropped before their turn, they do not run.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        commit: Commit,
        statements: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        // The answer is known at once, but counts only if the shared transaction is then committed.
        let (answer, answered) = oneshot::channel();
        let statements = Box::new(move |db: &Connection| {
            _ = answer.send(match statements(db) {
                Ok(value) => Ok(value),
                Err(Failure::Refused(error)) => Err(error),
                Err(Failure::Sqlite(error)) => return Err(error),
            });
            Ok(())
        });
        let (committed, outcome) = oneshot::channel();
        _ = self.requests.send(Request::Write(Write { statements, commit, committed }));
        outcome.await.map_err(|_| closed())??;
        answered.await.map_err(|_| closed())?
    }

    /// Stores what is pending, and waits until the file is closed.
    pub(crate) async fn close(&self) {
        let (closing, done) = oneshot::channel();
        _ = self.requests.send(Request::Close(closing));
        _ = done.await;
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the connection to the SQLite file is closed")
}
