//! `anymq status`

use std::time::{Duration, SystemTime};

use anymq::{GroupStatus, Mq};
use serde_json::{Value, json};

use crate::{
    args::GroupName,
    failure::Outcome,
    json, output,
    session::GlobalOptions,
    suggest,
    table::{Cell, Table},
    values,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  anymq status order.created billing
  anymq status order.created billing --watch
  anymq status order.created billing --json | jq .backlog")]
pub(crate) struct Args {
    #[command(flatten)]
    name: GroupName,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    /// Add a line at every interval, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// The time between the lines of --watch
    #[arg(long, value_name = "D", requires = "watch", default_value = "2s", value_parser = values::positive_duration)]
    interval: Duration,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        let session = self.name.session(global).await?;
        let shown = session.connected(async |mq| {
            let GroupName { topic, group } = &self.name;
            let showing = async { suggest::if_mistyped(mq, topic, Some(group), self.show(mq).await).await };
            if !self.watch {
                return session.stop.interruptible(showing).await;
            }
            tokio::select! {
                outcome = showing => outcome,
                () = session.stop.requested() => Ok(()),
            }
        });
        shown.await
    }

    async fn show(&self, mq: &Mq) -> Outcome {
        let GroupName { topic, group } = &self.name;
        let mut table = Table::new([
            "TIME",
            "TOPIC",
            "GROUP",
            "BACKLOG",
            "DEAD LETTERS",
            "RETRIES",
            "UNACKED",
            "MEMBERS",
        ]);
        loop {
            let status = match mq.status(topic, group).await {
                Err(error) if self.watch && error.is_temporary() => {
                    output::warning(error);
                    tokio::time::sleep(self.interval).await;
                    continue;
                }
                status => status?,
            };
            let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
            if self.json {
                let mut line = to_json(status);
                line["time"] = json!(time);
                line["topic"] = json!(topic);
                line["group"] = json!(group);
                line["unacked"] = json!(status.unacked());
                line["members"] = json!(status.members());
                json::print(&line).await?;
            } else {
                let [backlog, dead_letters, retries] = cells(status);
                table.push([
                    Cell::new(time),
                    Cell::new(topic),
                    Cell::new(group),
                    backlog,
                    dead_letters,
                    retries,
                    Cell::figure(status.unacked()),
                    Cell::figure(status.members()),
                ]);
                output::styled(&table)?;
                table.clear();
            }
            if !self.watch {
                if status.unacked().is_none() && mq.config().backend() == "amqp" {
                    output::note(
                        "what members hold is not in the backlog; to see it, set or check `backends.amqp.admin_url`",
                    );
                }
                return Ok(());
            }
            tokio::time::sleep(self.interval).await;
        }
    }
}

pub(super) fn to_json(status: GroupStatus) -> Value {
    json!({
        "backlog": status.backlog(),
        "dead_letters": status.dead_letters(),
        "waiting_retries": status.waiting_retries(),
    })
}

/// The backlog, the dead letters and the waiting retries.
pub(super) fn cells(status: GroupStatus) -> [Cell; 3] {
    [
        Cell::new(status.backlog()),
        Cell::alarming(Some(status.dead_letters())),
        Cell::figure(status.waiting_retries()),
    ]
}
