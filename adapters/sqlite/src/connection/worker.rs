//! The thread that runs a connection's statements. All writes that wait for it share one transaction, and so one sync.

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use anymq_core::{ErrorKind, Result};
use rusqlite::{Connection, Transaction, TransactionBehavior};
use tokio::sync::oneshot;

use super::{
    fork::ForkGuard,
    members::{Members, Pending},
    open::{self, LOCK_PAUSE},
    upkeep::{self, Upkeep},
    watch::Watch,
};
use crate::{
    config::{Config, Synchronous},
    error::{self, Outcome},
};

/// SQLite's lock has no queue. So a connection that has written for this long leaves a gap for those that wait.
const LONGEST_TURN: Duration = Duration::from_millis(50);

pub(super) enum Request {
    Read(Box<dyn FnOnce(&Connection) + Send>),
    Write(Write),
    /// The sender is dropped once the file is closed.
    Close(oneshot::Sender<()>),
}

pub(super) struct Write {
    pub(super) statements: Statements,
    pub(super) commit: Commit,
    pub(super) committed: oneshot::Sender<Result<()>>,
}

type Statements = Box<dyn FnOnce(&Connection) -> rusqlite::Result<()> + Send>;

/// Whether a write must survive a power cut.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Commit {
    /// It does, unless `synchronous` is `normal`.
    Synced,
    /// For what may be done again, or ends with its process anyway.
    Unsynced,
}

pub(super) struct Worker {
    db: Connection,
    /// It comes after `db`, so that it is dropped after it.
    _fork_guard: ForkGuard,
    config: Arc<Config>,
    members: Arc<Members>,
    file_identity: [Option<u64>; 3],
    /// What the pragma is set to now.
    synchronous: Synchronous,
    upkeep: Upkeep,
    watch: Watch,
    /// How long it has written since it last left a gap.
    turn: Duration,
    is_failing: bool,
}

impl Worker {
    pub(super) fn open(config: Arc<Config>, members: Arc<Members>) -> Result<Self> {
        let fork_guard = ForkGuard::new()?;
        let db = open::open(&config)?;
        Ok(Self {
            file_identity: open::identity(&db),
            db,
            _fork_guard: fork_guard,
            synchronous: Synchronous::Full,
            upkeep: Upkeep::new(config.retention),
            watch: Watch::default(),
            turn: Duration::ZERO,
            is_failing: false,
            config,
            members,
        })
    }

    /// Runs until it is closed, or nobody can send to it.
    pub(super) fn run(mut self, requests: &Receiver<Request>) {
        loop {
            let wait = if self.members.is_empty() { upkeep::INTERVAL } else { self.watch.interval() };
            let first = match requests.recv_timeout(wait) {
                Ok(request) => Some(request),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return self.write(Vec::new()),
            };
            let mut writes = Vec::new();
            for request in first.into_iter().chain(requests.try_iter()) {
                match request {
                    Request::Read(read) => read(&self.db),
                    Request::Write(write) => writes.push(write),
                    Request::Close(_closed) => {
                        self.write(writes);
                        return drop(self);
                    }
                }
            }
            self.write(writes);
            if !self.members.is_empty()
                && let Err(error) = self.watch.poll(&self.db, &self.members)
            {
                // The heartbeat meets the same error, and reports it.
                tracing::debug!(%error, "cannot look for new messages");
            }
            if self.turn > LONGEST_TURN {
                thread::sleep(2 * LOCK_PAUSE);
                self.turn = Duration::ZERO;
            }
        }
    }

    fn write(&mut self, mut writes: Vec<Write>) {
        // A consumer that gives up joining notes that it leaves. In this order, its leaving cannot come before its joining.
        let pending = self.members.take_pending();
        writes.retain(|write| !write.committed.is_closed());
        let with_upkeep = self.upkeep.is_due();
        if writes.is_empty() && pending.is_empty() && !with_upkeep {
            return;
        }
        let is_synced = writes.iter().any(|write| write.commit == Commit::Synced);
        let (statements, waiting): (Vec<_>, Vec<_>) =
            writes.into_iter().map(|write| (write.statements, write.committed)).unzip();
        let outcome = self.transact(&pending, statements, is_synced, with_upkeep);
        let outcome = outcome.map_err(|failure| failure.explain(&self.config.path));
        for committed in waiting {
            _ = committed.send(outcome.clone());
        }
        if let Err(error) = &outcome {
            self.members.put_back(pending);
            self.upkeep.begin_grace();
            if !self.is_failing {
                tracing::warn!("{error}");
            }
            // Upkeep stays due, and would be tried without a pause.
            thread::sleep(Duration::from_millis(20));
        } else if with_upkeep && let Err(error) = self.upkeep.shorten_log(&self.db) {
            tracing::debug!(%error, "cannot shorten the log");
        }
        self.is_failing = outcome.is_err();
    }

    fn transact(
        &mut self,
        pending: &Pending,
        statements: Vec<Statements>,
        is_synced: bool,
        with_upkeep: bool,
    ) -> Outcome<()> {
        if is_synced || with_upkeep {
            self.check_file_is_in_place()?;
        }
        self.set_synchronous(if is_synced { self.config.synchronous } else { Synchronous::Normal })?;
        let transaction = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        let began = Instant::now();
        pending.store(&self.db)?;
        if with_upkeep {
            self.upkeep.run(&self.db, &self.members)?;
        }
        for run in statements {
            run(&self.db)?;
        }
        transaction.commit()?;
        self.turn += began.elapsed();
        Ok(())
    }

    /// SQLite would go on confirming writes to a file that nobody can open again.
    fn check_file_is_in_place(&self) -> Result<()> {
        if open::identity(&self.db) == self.file_identity {
            return Ok(());
        }
        let problem = "or its `-wal` or `-shm` was deleted, moved or replaced while it was open; stop all programs that use it, and start them again";
        Err(error::about(&self.config.path, ErrorKind::Backend, problem))
    }

    fn set_synchronous(&mut self, wanted: Synchronous) -> rusqlite::Result<()> {
        if self.synchronous != wanted {
            self.db.execute_batch(match wanted {
                Synchronous::Full => "PRAGMA synchronous = FULL",
                Synchronous::Normal => "PRAGMA synchronous = NORMAL",
            })?;
            self.synchronous = wanted;
        }
        Ok(())
    }
}
