//! `anymq migrate`

use std::path::PathBuf;

use anymq::{GroupStatus, MessageQueueConfig, Migrated, Mq};
use futures::FutureExt;
use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::status;
use crate::{
    args::GroupName,
    failure::{Failure, Outcome},
    json,
    output::{self, count},
    progress,
    session::{GlobalOptions, Session, is_memory},
    suggest,
    table::{Cell, Table},
};

const FOLLOWING: &str = "moved; following until Ctrl-C";
const RESUME_HINT: &str = "nothing is lost, so run the command again to move the rest";

#[derive(clap::Args)]
#[command(
    override_usage = "anymq migrate [OPTIONS] --to <OTHER.toml> <TOPIC> <GROUP>\n       anymq migrate [OPTIONS] --to <OTHER.toml> --all",
    after_help = "\
Stop the group's consumers on the source first. A message is acked there only after the target has
confirmed it, so the command can be stopped and run again.

Examples:
  anymq migrate order.created billing --to kafka.toml
  anymq migrate order.created billing --config old.toml --to new.toml --follow
  anymq migrate --all --to new.toml"
)]
pub(crate) struct Args {
    #[command(flatten)]
    name: Option<GroupName>,
    /// Every group on the source
    #[arg(long, conflicts_with_all = ["topic", "group"])]
    all: bool,
    /// The target's configuration. --backend and ANYMQ_ variables do not apply to it
    #[arg(long, value_name = "OTHER.toml")]
    to: PathBuf,
    /// Go on until Ctrl-C, for late publishers, delayed messages and scheduled retries
    #[arg(long)]
    follow: bool,
    /// Print a line of JSON for each group
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        let session = global.session()?;
        let target = MessageQueueConfig::from_file(&self.to)?;
        if let Some(GroupName { topic, group }) = &self.name {
            session.validator.check_group(topic, group).await?;
        }
        if is_memory(&session.config) || is_memory(&target) {
            return Err(Failure::usage(
                "the memory backend lives only within one process, so it can be neither the source nor the target; \
                 give a broker on both sides",
            ));
        }
        let migrated = session.connected(async |source| {
            let migrate = async |target: &Mq| match &self.name {
                Some(name) => self.migrate(&session, name, source, target).await,
                None => self.migrate_all(&session, source, target).await,
            };
            session.connected_to(&target, migrate).await
        });
        migrated.await
    }

    async fn migrate_all(&self, session: &Session, source: &Mq, target: &Mq) -> Outcome {
        let counter = progress::counter(if self.follow { FOLLOWING } else { "moved" });
        let migration = source.migrate_all(target).follow(self.follow).until(session.stop.requested());
        let groups = finish(&counter, migration.on_progress(shown_on(&counter)).await)?;
        let mut table = Table::new(["TOPIC", "GROUP", "MESSAGES MOVED", "DEAD LETTERS MOVED"]);
        for (id, moved) in groups.items() {
            if self.json {
                json::print(&json!({ "topic": id.topic(), "group": id.group(), "moved": to_json(*moved) }))
                    .await?;
            }
            table.push([
                Cell::new(id.topic()),
                Cell::new(id.group()),
                Cell::new(moved.messages()),
                Cell::new(moved.dead_letters()),
            ]);
        }
        if !self.json {
            output::styled(table)?;
        }
        self.check_not_interrupted(session)?;
        if let Some(gap) = groups.gap() {
            return Err(Failure::failed(format!("other groups may be left on the source: {gap}")));
        }
        if !self.follow {
            output::note(
                "delayed messages and scheduled retries may be left on the source; a run with --follow moves each when it is due",
            );
        }
        Ok(())
    }

    fn check_not_interrupted(&self, session: &Session) -> Outcome {
        if !self.follow && session.stop.requested().now_or_never().is_some() {
            return Err(Failure::failed(format!("interrupted; {RESUME_HINT}")));
        }
        Ok(())
    }

    async fn migrate(&self, session: &Session, name: &GroupName, source: &Mq, target: &Mq) -> Outcome {
        let GroupName { topic, group } = name;
        let before = session.stop.interruptible(source.status(topic, group)).await;
        let before = suggest::if_mistyped(source, topic, Some(group), before).await?;
        let bar = if self.follow {
            progress::counter(FOLLOWING)
        } else {
            progress::bar(before.backlog() + before.dead_letters(), "moved")
        };
        let migration =
            source.migrate(topic, group, target).follow(self.follow).until(session.stop.requested());
        let moved = finish(&bar, migration.on_progress(shown_on(&bar)).await)?;
        let completed = self.check_not_interrupted(session);
        let (left, arrived) = tokio::try_join!(source.status(topic, group), target.status(topic, group))?;
        self.report(moved, [("source", source, left), ("target", target, arrived)]).await?;
        completed?;
        if !self.follow && left.backlog() > 0 {
            output::warning("the source still has a backlog; use --follow for late and delayed messages");
        } else if left.waiting_retries() != Some(0) {
            output::warning(
                "scheduled retries that are not yet due stay on the source; a run with --follow moves each when it is",
            );
        } else if !source.capabilities().delayed_in_backlog() {
            output::note(
                "delayed messages that are not yet due stay on the source, uncounted; a run with --follow moves each when it is",
            );
        }
        Ok(())
    }

    async fn report(&self, moved: Migrated, sides: [(&str, &Mq, GroupStatus); 2]) -> Outcome {
        let mut report = json!({ "moved": to_json(moved) });
        let mut table = Table::new(["SIDE", "BACKEND", "BACKLOG", "DEAD LETTERS", "RETRIES"]);
        for (side, mq, counts) in sides {
            report[side] = status::to_json(counts);
            report[side]["backend"] = json!(mq.config().backend());
            let [backlog, dead_letters, retries] = status::cells(counts);
            table.push([Cell::new(side), Cell::new(mq.config().backend()), backlog, dead_letters, retries]);
        }
        if self.json {
            return json::print(&report).await;
        }
        let messages = count(moved.messages(), "message");
        let letters = count(moved.dead_letters(), "dead letter");
        output::styled(format!("moved {messages} and {letters}\n\n{table}"))
    }
}

fn to_json(moved: Migrated) -> Value {
    json!({ "messages": moved.messages(), "dead_letters": moved.dead_letters() })
}

fn shown_on(bar: &ProgressBar) -> impl FnMut(Migrated) + Send + use<> {
    let bar = bar.clone();
    move |moved| bar.set_position(moved.messages() + moved.dead_letters())
}

/// Clears the bar. A failure says how far the migration had got.
fn finish<T>(bar: &ProgressBar, outcome: anymq::Result<T>) -> Outcome<T> {
    // The count is read first, since finishing moves the bar to its end.
    let done = bar.position();
    bar.finish_and_clear();
    outcome.map_err(|error| match done {
        0 => Failure::from(error),
        done => Failure::from(error)
            .reword(|why| format!("{why}\n{} moved before that; {RESUME_HINT}", count(done, "message"))),
    })
}
