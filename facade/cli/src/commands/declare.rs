//! `anymq declare`

use crate::{args::GroupName, failure::Outcome, output, session::GlobalOptions};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  anymq declare order.created billing
  anymq declare order.created ledger --ordered")]
pub(crate) struct Args {
    #[command(flatten)]
    name: GroupName,
    /// Handle the messages of one key in publish order
    #[arg(long)]
    ordered: bool,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        let session = self.name.session(global).await?;
        let GroupName { topic, group } = &self.name;
        session
            .connected(async |mq| {
                session.stop.interruptible(mq.declare(topic, group).ordered(self.ordered)).await
            })
            .await?;
        output::note(format!("declared group '{group}' of topic '{topic}'"));
        Ok(())
    }
}
