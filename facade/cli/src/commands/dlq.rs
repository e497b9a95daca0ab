//! `anymq dlq`

use std::time::{Duration, UNIX_EPOCH};

use anymq::{DeadLetters, QueueMessage};
use serde_json::json;

use crate::{
    args::GroupName,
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
  anymq dlq list order.created billing
  anymq dlq list order.created billing --json > letters.jsonl
  anymq dlq redrive order.created billing --id msg-001
  anymq dlq purge order.created billing")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the dead letters, and consume none
    #[command(after_help = "Examples:\n  anymq dlq list order.created billing --json")]
    List(Selection),
    /// Publish the dead letters again, for this group alone
    #[command(after_help = "Examples:\n  anymq dlq redrive order.created billing --id msg-001")]
    Redrive(Selection),
    /// Delete the dead letters for good
    #[command(after_help = "Examples:\n  anymq dlq purge order.created billing --id msg-001")]
    Purge(Selection),
}

#[derive(clap::Args)]
struct Selection {
    #[command(flatten)]
    name: GroupName,
    /// Only the letter with this message id; repeat it for more [default: all]
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<String>,
    /// Print JSON: a line for each letter, or the count
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        let (Action::List(selection) | Action::Redrive(selection) | Action::Purge(selection)) = &self.action;
        let session = selection.name.session(global).await?;
        let done = session.connected(async |mq| {
            let all = mq.dead_letters(&selection.name.topic, &selection.name.group);
            let letters = if selection.ids.is_empty() { all } else { all.ids(&selection.ids) };
            let acting = async {
                match self.action {
                    Action::List(_) if selection.json => print_json(&letters).await,
                    Action::List(_) => print_table(&letters).await,
                    Action::Redrive(_) => {
                        selection.run_and_report("redriving", "redriven", letters.redrive()).await
                    }
                    Action::Purge(_) => selection.run_and_report("purging", "purged", letters.purge()).await,
                }
            };
            session.stop.interruptible(acting).await
        });
        done.await
    }
}

impl Selection {
    /// Shows a spinner during the work, and then how many letters it took.
    async fn run_and_report(
        &self,
        doing: &str,
        done: &str,
        work: impl Future<Output = anymq::Result<u64>>,
    ) -> Outcome {
        let spinner = progress::spinner(doing);
        let letters = work.await?;
        drop(spinner);
        if self.json {
            return json::print(&json!({ done: letters })).await;
        }
        output::note(format!("{} {done}", count(letters, "dead letter")));
        Ok(())
    }
}

async fn print_json(letters: &DeadLetters) -> Outcome {
    letters.try_for_each(|letter| async move { json::print(&letter).await }).await
}

async fn print_table(letters: &DeadLetters) -> Outcome {
    let mut table = Table::new(["ID", "FAILED AT", "ATTEMPTS", "PAYLOAD", "ERROR"]);
    let counter = progress::counter("read");
    let add = |letter| {
        table.push(row(&letter));
        counter.inc(1);
        std::future::ready(Outcome::Ok(()))
    };
    letters.try_for_each(add).await?;
    let total = counter.position();
    drop(counter);
    if total > 0 {
        output::styled(table)?;
    }
    output::note(count(total, "dead letter"));
    Ok(())
}

fn row(letter: &QueueMessage) -> [Cell; 5] {
    /// The end of the year 9999, after which a time cannot be printed.
    const LATEST_MS: u64 = 253_402_300_799_999;
    let origin = letter.origin().cloned().unwrap_or_default();
    let failed_at = UNIX_EPOCH + Duration::from_millis(origin.failed_at_ms().min(LATEST_MS));
    [
        Cell::new(letter.message_id()),
        Cell::new(humantime::format_rfc3339_seconds(failed_at)),
        Cell::new(origin.attempts()),
        Cell::excerpt(letter.body(), 20),
        Cell::excerpt(letter.error_msg().as_bytes(), 100),
    ]
}
