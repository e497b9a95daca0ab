//! `anymq groups`

use anymq::{GroupInfo, Listed, Look, Mq};
use serde_json::{Value, json};

use crate::{
    args::TopicChoice,
    failure::Outcome,
    json,
    output::{self, count},
    progress,
    session::GlobalOptions,
    table::{Cell, Table},
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  anymq groups
  anymq groups order.created
  anymq groups --json | jq 'select(.backlog > 1000)'")]
pub(crate) struct Args {
    #[command(flatten)]
    choice: TopicChoice,
    /// Print a line of JSON for each
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        let session = self.choice.session(global).await?;
        session.connected(async |mq| session.stop.interruptible(self.show(mq)).await).await
    }

    async fn show(&self, mq: &Mq) -> Outcome {
        let spinner = progress::spinner("listing the groups");
        let groups = mq.groups(self.choice.topic.as_deref()).await?;
        if groups.items().is_empty() {
            self.choice.check(mq).await?;
        }
        drop(spinner);
        if let Some(shortfall) = shortfall(mq, &groups) {
            output::warning(shortfall);
        }
        if self.json {
            return json::print_all(groups.items().iter().map(to_json)).await;
        }
        let mut table =
            Table::new(["TOPIC", "GROUP", "BACKLOG", "UNACKED", "MEMBERS", "RETRIES", "DEAD LETTERS"]);
        for group in groups.items() {
            table.push([
                Cell::new(group.id().topic()),
                Cell::new(group.id().group()),
                Cell::figure(group.backlog()),
                Cell::figure(group.unacked()),
                Cell::figure(group.members()),
                Cell::figure(group.waiting_retries()),
                Cell::alarming(group.dead_letters()),
            ]);
        }
        if !groups.items().is_empty() {
            output::styled(table)?;
        }
        output::note(count(groups.items().len() as u64, "group"));
        Ok(())
    }
}

/// Why groups or their backlogs are missing, and the key that mends it.
pub(super) fn shortfall<'a>(mq: &Mq, groups: &'a Listed<GroupInfo>) -> Option<&'a str> {
    let lacks_a_backlog = groups.items().iter().any(|group| group.backlog().is_none());
    groups.gap().or(mq.side_effect(Look::Count).filter(|_| lacks_a_backlog))
}

pub(super) fn to_json(group: &GroupInfo) -> Value {
    json!({
        "topic": group.id().topic(),
        "group": group.id().group(),
        "backlog": group.backlog(),
        "unacked": group.unacked(),
        "members": group.members(),
        "waiting_retries": group.waiting_retries(),
        "dead_letters": group.dead_letters(),
    })
}
