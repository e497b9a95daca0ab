//! Released processes and today's, running at the same time.

use std::{collections::BTreeSet, path::Path};

use nix::sys::signal::Signal;

use super::fleet::{Fleet, assert_keys_in_order, numbers};
use crate::{
    process::{Process, eventually},
    site::Version::{self, Released, Today},
};

/// The group `g`, whose members all append what they handle to one file.
struct SharedGroup<'a> {
    fleet: &'a Fleet,
    options: &'a str,
    published: u32,
}

impl<'a> SharedGroup<'a> {
    /// It starts with a backlog, in which a key is in order only if both versions pick the same partition for it.
    fn declare(fleet: &'a Fleet, options: &'a str) -> Self {
        fleet.site.run(Released, &format!("anymq declare t g {options}"));
        let mut group = Self { fleet, options, published: 0 };
        group.publish();
        group.publish();
        group
    }

    /// The member also prints what it handles.
    fn join(&self, version: Version) -> Process {
        let handler = r#"echo "$(cat)" | tee -a handled"#;
        let line = format!("anymq consume t --group g --concurrency 4 {} --exec '{handler}'", self.options);
        self.fleet.site.start(version, &line)
    }

    /// Each version publishes to every key.
    fn publish(&mut self) {
        for version in [Released, Today] {
            self.fleet.publish_numbers(version, self.published..self.published + 25);
            self.published += 25;
        }
    }

    fn handled(&self) -> Vec<u32> {
        numbers(&self.fleet.site.read("handled"))
    }

    #[track_caller]
    fn await_all(&self) {
        let missing = || {
            let handled = BTreeSet::from_iter(self.handled());
            (0..self.published).filter(|number| !handled.contains(number)).collect::<Vec<_>>()
        };
        assert!(eventually(|| missing().is_empty()), "never handled: {:?}", missing());
    }

    /// Publishes until one round is spread over both members, and no message of it is handled twice.
    #[track_caller]
    fn await_sharing(&mut self, members: [&Process; 2]) {
        let mut shares = [0; 2];
        let shared = eventually(|| {
            let first = self.published;
            self.publish();
            self.await_all();
            shares = members.map(|member| numbers(&member.stdout()).iter().filter(|&&n| n >= first).count());
            !shares.contains(&0) && shares[0] + shares[1] == (self.published - first) as usize
        });
        assert!(shared, "the members' shares of the last round were {shares:?}");
    }

    /// An upgrade and then a rollback, with both versions in the group each time. Gives all that was handled.
    fn roll(mut self, both_get_messages: bool) -> Vec<u32> {
        let mut leaving = self.join(Released);
        for version in [Today, Released] {
            self.publish();
            let joined = self.join(version);
            if both_get_messages {
                self.await_sharing([&leaving, &joined]);
            }
            self.publish();
            leaving.stop();
            self.publish();
            self.await_all();
            leaving = joined;
        }
        leaving.stop();
        self.fleet.await_counts(Today, "g", 0, 0);
        self.fleet.remove(&["g"]);
        self.handled()
    }
}

pub(super) fn old_and_new_share_a_group(fleet: &Fleet) {
    SharedGroup::declare(fleet, "").roll(true);
}

pub(super) fn old_and_new_share_an_ordered_group(fleet: &Fleet) {
    // On RabbitMQ an ordered group has one active member, and the others stand by.
    let handled = SharedGroup::declare(fleet, "--ordered").roll(fleet.backend != "amqp");
    assert_keys_in_order(&handled);
}

pub(super) fn old_calls_new(fleet: &Fleet) {
    calls(fleet, Released, Today);
}

pub(super) fn new_calls_old(fleet: &Fleet) {
    calls(fleet, Today, Released);
}

/// It counts up to a number, fails for 0, and for -1 prints its process id and hangs.
const COUNTER: &str = r#"
case $(cat | tee request) in
    0) echo "nothing to count" >&2; exit 1 ;;
    -1) echo $$; exec sleep 600 ;;
    *) seq "$(cat request)" ;;
esac
"#;

fn calls(fleet: &Fleet, caller: Version, server: Version) {
    let site = &fleet.site;
    site.write("counter.sh", COUNTER);
    let mut counter = site.start(server, "anymq serve t --idempotent --exec '. ./counter.sh'");
    assert_eq!(site.run(caller, "anymq invoke t 1"), "1\n");
    // Longer than the window, so the stream ends only if the server understands the caller's credits.
    assert_eq!(numbers(&site.run(caller, "anymq stream t 10000")), Vec::from_iter(1..=10_000));

    for verb in ["invoke", "stream"] {
        let mut failed = site.spawn(caller, &format!("anymq {verb} t 0"));
        failed.ends_with(1);
        let said = failed.stderr();
        assert!(said.contains("nothing to count") && said.contains("110213"), "{said}");
    }

    // Without a timeout, only the cancellation can end the command.
    let mut cancelled = site.spawn(caller, "exec anymq stream t -1 --timeout 0");
    cancelled.wait_until("print a chunk", |process| process.stdout().ends_with('\n'));
    let command = Path::new("/proc").join(cancelled.stdout().trim());
    assert!(command.exists());
    cancelled.signal(Signal::SIGINT);
    cancelled.ends_with(1);
    assert!(eventually(|| !command.exists()), "the server did not cancel the call");
    counter.stop();

    let mut agent = site.start(server, "anymq serve --agent helper --echo");
    assert_eq!(site.run(caller, r#"anymq invoke --agent helper '{"query":"hi"}'"#), "{\"query\":\"hi\"}\n");
    agent.stop();
    site.remove_topics("mq.toml", &["t", &anymq::Agent::new("helper").topic()], &["default"]);
}
