//! `anymq skip`

use anymq::Mq;
use serde_json::json;

use super::peek;
use crate::{
    args::GroupName,
    consent::Consent,
    failure::{Failure, Outcome},
    output,
    session::GlobalOptions,
};

#[derive(clap::Args)]
#[command(after_help = "\
Stop the group's consumers first. Nothing is lost: `anymq dlq redrive` brings the message back.

Examples:
  anymq skip order.created billing --id msg-001")]
pub(crate) struct Args {
    #[command(flatten)]
    name: GroupName,
    /// The message's id, as `anymq peek` shows it
    #[arg(long, value_name = "ID")]
    id: String,
    #[command(flatten)]
    consent: Consent,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        self.name.connected(global, async |mq| self.skip(mq).await).await
    }

    async fn skip(&self, mq: &Mq) -> Outcome {
        let name @ GroupName { topic, group } = &self.name;
        name.status_if_unused(mq).await?;
        if self.consent.dry_run {
            self.look_for_message(mq).await?;
        }
        let deed = format!("make a dead letter of the message {:?} in the backlog of {name}", self.id);
        let facts = self.json.then(|| json!({ "topic": topic, "group": group, "message_id": self.id }));
        self.consent.act(&deed, facts, async { mq.skip(topic, group, &self.id).await.map(drop) }).await
    }

    /// Fails if a peek shows the whole backlog, and the message is not in it.
    async fn look_for_message(&self, mq: &Mq) -> Outcome {
        let Self { name, id, .. } = self;
        let oldest = peek::oldest(mq, name, peek::MAX_COUNT).await?;
        if oldest.iter().any(|message| message.message_id() == id) {
            return Ok(());
        }
        if oldest.len() < peek::MAX_COUNT.into() {
            return Err(Failure::failed(format!(
                "no message with the id {id:?} waits for {name}; peek to see the ids"
            )));
        }
        output::warning(format!(
            "the message is not among the oldest {}, and a dry run looks no further",
            oldest.len()
        ));
        Ok(())
    }
}
