//! `anymq remove`

use anymq::Mq;
use serde_json::json;

use crate::{
    args::{GroupName, TopicChoice},
    consent::Consent,
    failure::{Failure, Outcome},
    json,
    output::{self, count},
    session::GlobalOptions,
    suggest,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  anymq remove order.created billing --dry-run
  anymq remove order.created billing
  anymq remove order.created --yes

A group that mq.toml declares is made again by the next publish, so take it out of that file too.")]
pub(crate) struct Args {
    /// The topic, such as order.created
    topic: String,
    /// The group to delete, with its backlog, retries and dead letters [default: delete the topic]
    group: Option<String>,
    #[command(flatten)]
    consent: Consent,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        if let Some(group) = &self.group {
            let name = GroupName { topic: self.topic.clone(), group: group.clone() };
            return name.connected(global, async |mq| self.remove_group(mq, &name).await).await;
        }
        let session = TopicChoice { topic: Some(self.topic.clone()) }.session(global).await?;
        session.connected(async |mq| session.stop.interruptible(self.remove_topic(mq)).await).await
    }

    async fn remove_group(&self, mq: &Mq, name: &GroupName) -> Outcome {
        let GroupName { topic, group } = name;
        let status = name.status_if_unused(mq).await?;
        let (messages, letters) =
            (count(status.backlog(), "message"), count(status.dead_letters(), "dead letter"));
        let retries = match status.waiting_retries() {
            Some(0) => String::new(),
            Some(retries) => format!(", {retries} waiting for a retry"),
            None => ", any that wait for a retry".into(),
        };
        let deed = format!("delete {name} for good, with {messages}{retries} and {letters}");
        let facts = self.json.then(|| {
            json!({
                "topic": topic,
                "group": group,
                "backlog": status.backlog(),
                "waiting_retries": status.waiting_retries(),
                "dead_letters": status.dead_letters(),
            })
        });
        self.consent.act(&deed, facts, mq.remove_group(topic, group)).await
    }

    async fn remove_topic(&self, mq: &Mq) -> Outcome {
        let topic = &self.topic;
        mq.check_unused_topic(topic).await?;
        if mq.topics().await?.items().contains(topic) {
            let deed = format!("delete topic '{topic}' for good, with any history that the broker keeps");
            let facts = self.json.then(|| json!({ "topic": topic, "existed": true }));
            return self.consent.act(&deed, facts, mq.remove_unused_topic(topic)).await;
        }
        let missing = format!("topic '{topic}' does not exist");
        if let Some(question) = suggest::question(mq, topic, None).await {
            return Err(Failure::failed(format!("{missing}\n{question}")));
        }
        // That is no failure, since on RabbitMQ and Pulsar a topic goes with its last group.
        if self.json {
            return json::print(
                &json!({ "topic": topic, "existed": false, "dry_run": self.consent.dry_run }),
            )
            .await;
        }
        output::note(format!("{missing}, so there is nothing to remove"));
        Ok(())
    }
}
