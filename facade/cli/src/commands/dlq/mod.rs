//! `anymq dlq`

mod change;
mod look;
mod selection;

use self::{
    change::{Change, Resend},
    selection::Selection,
};
use crate::{failure::Outcome, session::GlobalOptions};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  anymq dlq summary order.created billing
  anymq dlq list order.created billing --json > letters.jsonl
  anymq dlq redrive order.created billing --error timeout --since 2h
  anymq dlq resend order.created billing < corrected.jsonl
  anymq dlq purge order.created billing")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Count the dead letters by their error, and consume none
    #[command(after_help = "Examples:\n  anymq dlq summary order.created billing --since 2h")]
    Summary(Selection),
    /// Show the dead letters, and consume none
    #[command(after_help = "Examples:\n  anymq dlq list order.created billing --json")]
    List(Selection),
    /// Publish the dead letters again, for this group alone
    #[command(after_help = "Examples:\n  anymq dlq redrive order.created billing --id msg-001")]
    Redrive(Change),
    /// Redrive corrected letters from stdin, each in place of the one that has its id
    #[command(after_help = "\
Examples:
  anymq dlq list order.created billing --id msg-001 --json > letter.jsonl
  $EDITOR letter.jsonl
  anymq dlq resend order.created billing < letter.jsonl")]
    Resend(Resend),
    /// Delete the dead letters for good
    #[command(after_help = "Examples:\n  anymq dlq purge order.created billing --id msg-001")]
    Purge(Change),
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        match self.action {
            Action::Summary(chosen) => {
                chosen.name.connected(global, async |mq| look::summary(mq, &chosen).await).await
            }
            Action::List(chosen) => {
                chosen.name.connected(global, async |mq| look::list(mq, &chosen).await).await
            }
            Action::Redrive(change) => change.redrive(global).await,
            Action::Resend(resend) => resend.run(global).await,
            Action::Purge(change) => change.purge(global).await,
        }
    }
}
