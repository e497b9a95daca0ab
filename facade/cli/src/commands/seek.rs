//! `anymq seek`

use anymq::{Feature, Mq, Position};
use serde_json::json;

use crate::{
    args::GroupName,
    consent::Consent,
    failure::Outcome,
    output::{self, count},
    session::GlobalOptions,
    values,
};

#[derive(clap::Args)]
#[command(after_help = "\
Stop the group's consumers first. Its retries and dead letters stay as they are.

Examples:
  anymq seek order.created billing --to 2h
  anymq seek order.created billing --to 2026-05-04T09:30:00+02:00 --dry-run
  anymq seek order.created billing --to latest --yes")]
pub(crate) struct Args {
    #[command(flatten)]
    name: GroupName,
    /// earliest; latest, which empties the backlog; a time as in RFC 3339; or how long ago, such as 2h
    #[arg(long, value_name = "WHERE", value_parser = values::position)]
    to: Position,
    #[command(flatten)]
    consent: Consent,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        self.name.connected(global, async |mq| self.seek(mq).await).await
    }

    async fn seek(&self, mq: &Mq) -> Outcome {
        let name @ GroupName { topic, group } = &self.name;
        let seeking = mq.seek(topic, group, self.to);
        if self.to != Position::Latest && !mq.capabilities().has(Feature::Replay) {
            // The library refuses this, so there is nothing to ask.
            return Ok(seeking.await?);
        }
        let backlog = name.status_if_unused(mq).await?.backlog();
        let waiting = count(backlog, "message");
        let (to, deed) = match self.to {
            Position::Latest => ("latest".into(), format!("drop the backlog of {name}: {waiting}")),
            Position::Earliest => {
                ("earliest".into(), format!("give {name} all that the broker still has, again"))
            }
            Position::At(time_ms) => {
                let time = output::time(time_ms).to_string();
                let deed = format!(
                    "give {name} all that the broker has from {time} on, and drop what is older from its backlog of {waiting}"
                );
                (time, deed)
            }
        };
        let facts =
            self.json.then(|| json!({ "topic": topic, "group": group, "to": to, "backlog_before": backlog }));
        self.consent.act(&deed, facts, seeking).await
    }
}
