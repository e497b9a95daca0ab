//! `anymq prune`

use serde_json::json;

use crate::{
    failure::Outcome,
    json,
    output::{self, count},
    progress,
    session::GlobalOptions,
};

#[derive(clap::Args)]
#[command(after_help = "\
Prints the name of each stale inbox. A running process writes heartbeats to its inbox, which
is stale after 30 s without one. A process that was frozen for longer makes its inbox again.

Examples:
  anymq prune --dry-run
  anymq prune")]
pub(crate) struct Args {
    /// List them, and remove none
    #[arg(long)]
    dry_run: bool,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        let session = global.session()?;
        session.warn_if_memory();
        let inboxes = session.connected(async |mq| {
            let _spinner = progress::spinner("looking for stale inboxes");
            let work = async { if self.dry_run { mq.stale_inboxes().await } else { mq.prune().await } };
            session.stop.interruptible(work).await
        });
        let inboxes = inboxes.await?;
        if self.json {
            return json::print(&json!({ "inboxes": inboxes, "dry_run": self.dry_run })).await;
        }
        output::data(inboxes.iter().flat_map(|name| [name, "\n"]).collect::<String>().into()).await?;
        let done = if self.dry_run { "found" } else { "removed" };
        output::note(format!("{} {done}", count(inboxes.len() as u64, "stale inbox")));
        Ok(())
    }
}
