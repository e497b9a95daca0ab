//! `anymq top`
//!
//! `live` runs the loop. `list` and `details` are its two pages: each keeps its state, takes keys, and draws itself.

mod details;
mod format;
mod list;
mod live;
mod screen;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anymq::Mq;
use serde_json::json;

use super::groups;
use crate::{
    args::TopicChoice,
    failure::Outcome,
    json, output,
    session::GlobalOptions,
    table::{Cell, Table},
    values,
};

#[derive(clap::Args)]
#[command(after_help = "\
Keys: arrows choose a group, Enter opens it, s sorts, / filters, q quits. An unknown figure is a ?.
Without a terminal, it takes two readings and prints one table.

Examples:
  anymq top
  anymq top order.created --interval 5s
  anymq top --json | jq 'select(.oldest_age_ms > 60000)'")]
pub(crate) struct Args {
    #[command(flatten)]
    choice: TopicChoice,
    /// The time between two readings
    #[arg(long, value_name = "D", default_value = "2s", value_parser = values::positive_duration)]
    interval: Duration,
    /// Print a line of JSON for each group, once
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        let session = self.choice.session(global).await?;
        let has_screen =
            io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let shown = session.connected(async |mq| {
            session.stop.interruptible(self.choice.check(mq)).await?;
            if self.json || !has_screen {
                return session.stop.interruptible(self.print(mq)).await;
            }
            tokio::select! {
                outcome = live::run(mq, self.choice.topic.as_deref(), self.interval) => outcome,
                () = session.stop.requested() => Ok(()),
            }
        });
        shown.await
    }

    async fn print(&self, mq: &Mq) -> Outcome {
        let mut watch = mq.watch_groups(self.choice.topic.as_deref());
        watch.read().await?;
        tokio::time::sleep(self.interval).await;
        let groups = watch.read().await?;
        if let Some(shortfall) = groups::shortfall(mq, &groups) {
            output::warning(shortfall);
        }
        if self.json {
            let lines = groups.items().iter().map(|group| {
                let mut line = groups::to_json(group);
                line["in_per_s"] = json!(group.rate_in());
                line["out_per_s"] = json!(group.rate_out());
                line["oldest_age_ms"] = json!(group.oldest_age().map(|age| age.as_millis() as u64));
                line
            });
            return json::print_all(lines).await;
        }
        let mut table = Table::new([
            "TOPIC",
            "GROUP",
            "BACKLOG",
            "IN/S",
            "OUT/S",
            "AGE",
            "MEMBERS",
            "UNACKED",
            "RETRIES",
            "DEAD LETTERS",
        ]);
        for group in groups.items() {
            table.push([
                Cell::new(group.id().topic()),
                Cell::new(group.id().group()),
                Cell::figure(group.backlog()),
                Cell::figure(group.rate_in().map(format::rate)),
                Cell::figure(group.rate_out().map(format::rate)),
                Cell::figure(format::age_of(group)),
                Cell::figure(group.members()),
                Cell::figure(group.unacked()),
                Cell::figure(group.waiting_retries()),
                Cell::alarming(group.dead_letters()),
            ]);
        }
        output::styled(table)
    }
}
