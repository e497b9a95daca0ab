//! `anymq migrate`

use std::path::PathBuf;

use anymq::{GroupStatus, MessageQueueConfig, Migrated, Mq};
use futures::FutureExt;
use serde_json::json;

use super::status;
use crate::{
    args::GroupName,
    failure::{Failure, Outcome},
    json,
    output::{self, count},
    progress,
    session::{GlobalOptions, Session, is_memory},
    table::{Cell, Table},
};

const RESUME_HINT: &str = "nothing is lost, so run the command again to move the rest";

#[derive(clap::Args)]
#[command(after_help = "\
Stop the group's consumers on the source first. A message is acked there only after the target has
confirmed it, so the command can be stopped and run again.

Examples:
  anymq migrate order.created billing --to kafka.toml
  anymq migrate order.created billing --config old.toml --to new.toml --follow")]
pub(crate) struct Args {
    #[command(flatten)]
    name: GroupName,
    /// The target's configuration. --backend and ANYMQ_ variables do not apply to it
    #[arg(long, value_name = "OTHER.toml")]
    to: PathBuf,
    /// Go on until Ctrl-C, for late publishers, delayed messages and scheduled retries
    #[arg(long)]
    follow: bool,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        let session = global.session()?;
        let target = MessageQueueConfig::from_file(&self.to)?;
        session.validator.check_group(&self.name.topic, &self.name.group).await?;
        if is_memory(&session.config) || is_memory(&target) {
            return Err(Failure::usage(
                "the memory backend lives only within one process, so it can be neither the source nor the target; \
                 give a broker on both sides",
            ));
        }
        let migrated = session.connected(async |source| {
            session.connected_to(&target, async |target| self.migrate(&session, source, target).await).await
        });
        migrated.await
    }

    async fn migrate(&self, session: &Session, source: &Mq, target: &Mq) -> Outcome {
        let GroupName { topic, group } = &self.name;
        let before = session.stop.interruptible(source.status(topic, group)).await?;
        let bar = if self.follow {
            progress::counter("moved; following until Ctrl-C")
        } else {
            progress::bar(before.backlog() + before.dead_letters(), "moved")
        };
        let shown = bar.clone();
        let migration =
            source.migrate(topic, group, target).follow(self.follow).until(session.stop.requested());
        let moved = migration
            .on_progress(move |moved| shown.set_position(moved.messages() + moved.dead_letters()))
            .await;
        // The count is read first, since finishing moves the bar to its end.
        let done = bar.position();
        bar.finish_and_clear();
        let moved = moved.map_err(|error| match done {
            0 => Failure::from(error),
            done => Failure::from(error)
                .reword(|why| format!("{why}\n{} moved before that; {RESUME_HINT}", count(done, "message"))),
        })?;
        let interrupted = !self.follow && session.stop.requested().now_or_never().is_some();
        let (left, arrived) = tokio::try_join!(source.status(topic, group), target.status(topic, group))?;
        self.report(moved, [("source", source, left), ("target", target, arrived)]).await?;
        if interrupted {
            return Err(Failure::failed(format!("interrupted; {RESUME_HINT}")));
        }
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
        let mut report =
            json!({ "moved": { "messages": moved.messages(), "dead_letters": moved.dead_letters() } });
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
