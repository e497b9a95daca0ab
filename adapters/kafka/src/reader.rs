//! The thread behind a consumer: it takes its place in the log, serves rebalances, and commits at the end.

use std::{
    collections::HashMap,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anymq_core::{GroupSpec, Result, TopicKind};
use rdkafka::Offset;
use tokio::sync::oneshot;

use crate::{
    admin,
    connection::Connection,
    error, group, inbox,
    ledger::Ledger,
    member::Member,
    rebalance::Identity,
    records::Records,
    threads::{self, Stop},
};

/// How long subscribing waits for the group to deal out its partitions. Nothing is missed if that takes longer.
const JOIN_WAIT: Duration = Duration::from_secs(5);

/// The longest time without a poll. A member that does not poll is put out of its group.
const IDLE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Shares the partitions with the group's other members.
    Member,
    /// Reads every partition, without a group.
    Broadcast,
    /// Reads what a group has left, up to the present end.
    Browse,
}

pub(crate) struct Job {
    pub(crate) connection: Arc<Connection>,
    pub(crate) spec: GroupSpec,
    pub(crate) mode: Mode,
}

type Opened = (Arc<Records>, Arc<Ledger>);

impl Job {
    /// Answers `ready` once the start is fixed, and `committed` when it has stopped.
    pub(crate) fn run(
        &self,
        stop: &Stop,
        ready: oneshot::Sender<Result<Opened>>,
        committed: oneshot::Sender<Result<()>>,
    ) {
        let counted = self.connection.readers.clone();
        let member = match self.member(Arc::strong_count(&counted) - 1) {
            Ok(member) => member,
            Err(error) => return drop(ready.send(Err(error))),
        };
        let records = Arc::new(Records::new(self.spec.topic().kind() == TopicKind::Inbox));
        if let Err(error) = self.start(&member, &records, stop) {
            _ = ready.send(Err(error));
        } else {
            _ = ready.send(Ok((records.clone(), member.ledger().clone())));
            self.attend(&member, &records, stop);
            _ = committed.send(self.finish(&member));
        }
        let queue = records.take_queue();
        drop(member);
        // What was fetched and not taken refers to the client, which would wait for it.
        queue.into_iter().for_each(|queue| while queue.poll(Duration::ZERO).is_some() {});
    }

    /// `readers` is how many the connection has, with this one.
    fn member(&self, readers: usize) -> Result<Member<'_>> {
        let Connection { config, fenced, .. } = &*self.connection;
        let [heartbeat, fetch_wait] = config.idle_intervals(readers);
        let mut tuning = vec![("heartbeat.interval.ms", &*heartbeat), ("fetch.wait.max.ms", &fetch_wait)];
        tuning.extend((self.mode == Mode::Browse).then_some(("enable.partition.eof", "true")));
        let fenced = (self.mode == Mode::Member).then_some(fenced);
        Member::new(config, Identity::of(config, &self.spec), &tuning, fenced)
    }

    fn start(&self, member: &Member<'_>, records: &Arc<Records>, stop: &Stop) -> Result<()> {
        let Self { connection, spec, mode } = self;
        let open = |ends| {
            let woken = Arc::downgrade(records);
            let wake = move || woken.upgrade().into_iter().for_each(|records| records.wake());
            member.funnel(wake).map(|queue| records.open(queue, ends))
        };
        match mode {
            Mode::Member => {
                group::fix_start(member, spec, admin::open(connection, spec.topic())?)?;
                open(None)?;
                member.join()?;
                let deadline = Instant::now() + JOIN_WAIT;
                while !member.has_joined() && !stop.is_set() && Instant::now() < deadline {
                    if !member.poll()? {
                        thread::park_timeout(deadline.saturating_duration_since(Instant::now()).min(IDLE));
                    }
                }
                Ok(())
            }
            Mode::Broadcast => {
                // Assigning at "the end" would look it up later, and miss what is published meanwhile.
                let edge =
                    if spec.topic().kind() == TopicKind::Inbox { Offset::Beginning } else { Offset::End };
                let starts = group::edges(member, admin::open(connection, spec.topic())?, edge)?;
                open(None)?;
                member.assign(&(0..).zip(starts).collect::<Vec<_>>())
            }
            Mode::Browse => {
                let ranges = group::unread(connection, member, spec)?;
                group::check_unattended(member, spec)?;
                let unread = || (0..).zip(&ranges).filter(|(_, range)| !range.is_empty());
                open(Some(
                    unread().map(|(partition, range)| (partition, range.end)).collect::<HashMap<_, _>>(),
                ))?;
                member
                    .assign(&unread().map(|(partition, range)| (partition, range.start)).collect::<Vec<_>>())
            }
        }
    }

    /// Returns when the engine closes the consumer. Acks go on until then, also after a failure.
    fn attend(&self, member: &Member<'_>, records: &Arc<Records>, stop: &Stop) {
        let serve = || -> Result<()> {
            while !stop.is_set() {
                records.errors().iter().try_for_each(|error| member.bear(error))?;
                if member.poll()? {
                    // Nothing is taken during a rebalance.
                    records.wake();
                } else {
                    thread::park_timeout(IDLE);
                }
            }
            Err(error::closed())
        };
        thread::scope(|scope| {
            if let Err(error) = self.start_helper(scope, member, records).and_then(|()| serve()) {
                records.fail(error);
            }
            while !stop.is_set() {
                thread::park();
            }
            member.ledger().close();
        });
    }

    /// Commits and heartbeats wait for the broker, so they have a thread of their own.
    fn start_helper<'s>(
        &'s self,
        scope: &'s thread::Scope<'s, '_>,
        member: &'s Member<'_>,
        records: &Arc<Records>,
    ) -> Result<()> {
        let topic = self.spec.topic();
        let started = match self.mode {
            Mode::Member | Mode::Browse => threads::builder().spawn_scoped(scope, || {
                let commit = || {
                    let failed = |error: &_| tracing::debug!(%error, "a commit failed and will be repeated");
                    member.commit().inspect_err(failed).is_ok()
                };
                member.ledger().keep_committing(|| self.connection.commits.next_delay(), commit);
            }),
            Mode::Broadcast if topic.is_anymq_inbox() => {
                // It is not waited for: a heartbeat may hang for as long as the broker is down.
                let (connection, topic) = (self.connection.clone(), topic.clone());
                let (ledger, records) = (member.ledger().clone(), records.clone());
                let beating = threads::builder().spawn(move || {
                    if let Err(error) = inbox::keep_alive(&connection, &topic, &ledger) {
                        records.fail(error);
                    }
                });
                return beating.map(drop).map_err(threads::cannot_start);
            }
            Mode::Broadcast => return Ok(()),
        };
        started.map(drop).map_err(threads::cannot_start)
    }

    fn finish(&self, member: &Member<'_>) -> Result<()> {
        if self.mode != Mode::Broadcast {
            member.commit()?;
            if group::holds_letters(&self.spec) {
                admin::trim(&self.connection, &member.positions()?);
            }
        }
        Ok(())
    }
}
