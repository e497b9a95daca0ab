//! `anymq publish`

mod bulk;
mod properties;

use std::ffi::OsString;

use anymq::{Mq, QueueMessage};

use self::{bulk::Format, properties::Properties};
use crate::{
    failure::{Failure, Outcome},
    input::{self, Encoding},
    output,
    session::GlobalOptions,
};

#[derive(clap::Args)]
#[command(after_help = r#"Only groups that exist already get a message: see `anymq declare`.

Examples:
  anymq publish order.created '{"id": "A1025"}' --key A1025 --content-type application/json
  anymq publish images --header name=cat.png < cat.png
  anymq publish reminders 'call back' --delay 15m
  anymq publish order.created A1025 --to-group billing
  tail -f app.log | anymq publish logs --lines
  echo '{"payload": {"id": 7}, "key": "A7"}' | anymq publish order.created --jsonl"#)]
pub(crate) struct Args {
    /// The topic, such as order.created
    topic: String,
    /// The payload [default: all of stdin, byte for byte]
    #[arg(allow_negative_numbers = true)]
    body: Option<OsString>,
    /// Publish each line of stdin as a payload
    #[arg(long, conflicts_with_all = ["body", "id", "jsonl"])]
    lines: bool,
    /// Read a message from each line of stdin, as `consume --json` prints them
    #[arg(long, conflicts_with_all = ["body", "id"])]
    jsonl: bool,
    /// Have only this group handle the messages. It must exist
    #[arg(long, value_name = "G")]
    to_group: Option<String>,
    #[command(flatten)]
    properties: Properties,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        let session = global.session()?;
        let topic = &self.topic;
        let validate =
            async |message| session.validator.dry_run(async |mq| mq.publish(topic, message).await).await;
        // The topic and the options are checked before stdin is read.
        validate(self.properties.apply(QueueMessage::default())).await.map_err(Failure::usage)?;
        let group = self.to_group.as_deref();
        if let Some(group) = group {
            session.validator.check_group(topic, group).await?;
        }
        session.warn_if_memory();
        if self.lines || self.jsonl {
            let format = if self.lines { Format::Payloads } else { Format::JsonForms };
            return session
                .connected(async |mq| {
                    bulk::publish(&session, mq, topic, group, format, &self.properties).await
                })
                .await;
        }
        let payload = match self.body {
            Some(body) => body.into_encoded_bytes(),
            None => {
                session
                    .stop
                    .interruptible(input::read_all(Encoding::Bytes, session.config.max_payload()))
                    .await?
            }
        };
        let message = self.properties.apply(QueueMessage::new(payload));
        validate(message.clone()).await?;
        let publishing = async |mq: &Mq| match group {
            Some(group) => Ok(mq.publish(topic, message).to_group(group).await?),
            None => Ok(mq.publish(topic, message).await?),
        };
        let receipt = session.connected(publishing).await?;
        output::note(format!("published message {}", receipt.message_id()));
        Ok(())
    }
}
