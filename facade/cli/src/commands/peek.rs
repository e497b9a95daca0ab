//! `anymq peek`

use anymq::{Look, Mq, QueueMessage};
use clap::value_parser;

use crate::{
    args::GroupName,
    failure::Outcome,
    json,
    output::{self, count},
    session::GlobalOptions,
    table::{Cell, Table},
};

/// The most that the library shows at once.
pub(super) const MAX_COUNT: u16 = 1000;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  anymq peek order.created billing
  anymq peek order.created billing --count 1 --json")]
pub(crate) struct Args {
    #[command(flatten)]
    name: GroupName,
    /// Show at most this many messages
    #[arg(long, short = 'n', value_name = "N", default_value_t = 10, value_parser = value_parser!(u16).range(1..=i64::from(MAX_COUNT)))]
    count: u16,
    /// Print each message whole, as one line of JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        self.name.connected(global, async |mq| self.show(mq).await).await
    }

    async fn show(&self, mq: &Mq) -> Outcome {
        let messages = oldest(mq, &self.name, self.count).await?;
        if self.json {
            return json::print_all(&messages).await;
        }
        let mut table = Table::new(["ID", "PUBLISHED AT", "KEY", "PAYLOAD"]);
        for message in &messages {
            table.push([
                Cell::new(message.message_id()),
                Cell::figure(message.timestamp_ms().map(output::time)),
                Cell::excerpt(message.key().unwrap_or_default().as_bytes(), 30),
                Cell::excerpt(message.body(), 60),
            ]);
        }
        if !messages.is_empty() {
            output::styled(table)?;
        }
        output::note(format!("{} shown", count(messages.len() as u64, "message")));
        Ok(())
    }
}

/// Peeks, after a warning of what that disturbs.
pub(super) async fn oldest(mq: &Mq, name: &GroupName, count: u16) -> Outcome<Vec<QueueMessage>> {
    if let Some(side_effect) = mq.side_effect(Look::Peek) {
        output::warning(side_effect);
    }
    Ok(mq.peek(&name.topic, &name.group, count.into()).await?)
}
