//! `anymq declare`

use serde_json::json;

use crate::{
    args::GroupName,
    failure::{Failure, Outcome},
    json, output, progress,
    session::GlobalOptions,
};

#[derive(clap::Args)]
#[command(
    override_usage = "anymq declare [OPTIONS] <TOPIC> <GROUP>\n       anymq declare [OPTIONS] --all",
    after_help = "\
Examples:
  anymq declare order.created billing
  anymq declare order.created ledger --ordered
  anymq declare --all"
)]
pub(crate) struct Args {
    #[command(flatten)]
    name: Option<GroupName>,
    /// Handle the messages of one key in publish order
    #[arg(long)]
    ordered: bool,
    /// Every group in the configuration's [topics."TOPIC".declare] tables
    #[arg(long, conflicts_with_all = ["topic", "group", "ordered"])]
    all: bool,
    /// Print a line of JSON for each group
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        let Some(name @ GroupName { topic, group }) = &self.name else {
            return self.declare_all(global).await;
        };
        let session = name.session(global).await?;
        session
            .connected(async |mq| {
                session.stop.interruptible(mq.declare(topic, group).ordered(self.ordered)).await
            })
            .await?;
        self.report(topic, group).await
    }

    async fn declare_all(&self, global: &GlobalOptions) -> Outcome {
        let session = global.session()?;
        session.warn_if_memory();
        let declaring = session.connected(async |mq| {
            let _spinner = progress::spinner("declaring");
            session.stop.interruptible(mq.declare_all()).await
        });
        let groups = declaring.await?;
        if groups.is_empty() {
            return Err(Failure::usage(
                "the configuration declares no group; add a table such as [topics.\"order.created\".declare], with a line \
                 such as billing = {}",
            ));
        }
        for id in &groups {
            self.report(id.topic(), id.group()).await?;
        }
        Ok(())
    }

    async fn report(&self, topic: &str, group: &str) -> Outcome {
        if self.json {
            return json::print(&json!({ "topic": topic, "group": group })).await;
        }
        output::note(format!("declared group '{group}' of topic '{topic}'"));
        Ok(())
    }
}
