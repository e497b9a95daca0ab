//! `anymq topics`

use serde_json::json;

use crate::{
    failure::Outcome,
    json,
    output::{self, count},
    session::GlobalOptions,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  anymq topics
  anymq topics --all")]
pub(crate) struct Args {
    /// Also the topics that anymq adds, for dead letters, retries, signals and replies
    #[arg(long)]
    all: bool,
    /// Print a line of JSON for each
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        let session = global.session()?;
        session.warn_if_memory();
        let listing = session.connected(async |mq| {
            let listing = async { if self.all { mq.all_topics().await } else { mq.topics().await } };
            session.stop.interruptible(listing).await
        });
        let topics = listing.await?;
        if let Some(gap) = topics.gap() {
            output::warning(gap);
        }
        for topic in topics.items() {
            if self.json {
                json::print(&json!({ "topic": topic })).await?;
            } else {
                output::line(topic.as_str()).await?;
            }
        }
        if !self.json {
            output::note(count(topics.items().len() as u64, "topic"));
        }
        Ok(())
    }
}
