//! `anymq dlq redrive`, `resend` and `purge`

use anymq::{DeadLetters, Mq, QueueMessage};

use super::selection::Selection;
use crate::{
    args::GroupName,
    failure::{Failure, Outcome},
    input::{self, Line},
    json::report_count,
    json_form, progress,
    session::GlobalOptions,
};

const NOUN: &str = "dead letter";

#[derive(clap::Args)]
pub(super) struct Change {
    #[command(flatten)]
    selection: Selection,
    /// Count the chosen letters, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// A verb in the forms that the reports need.
struct Verb {
    stem: &'static str,
    doing: &'static str,
    done: &'static str,
}

impl Change {
    pub(super) async fn redrive(&self, global: &GlobalOptions) -> Outcome {
        let verb = Verb { stem: "redrive", doing: "redriving", done: "redriven" };
        self.run(global, verb, DeadLetters::redrive).await
    }

    pub(super) async fn purge(&self, global: &GlobalOptions) -> Outcome {
        self.run(global, Verb { stem: "purge", doing: "purging", done: "purged" }, DeadLetters::purge).await
    }

    async fn run(
        &self,
        global: &GlobalOptions,
        verb: Verb,
        change: impl AsyncFnOnce(&DeadLetters) -> anymq::Result<u64>,
    ) -> Outcome {
        let Self { selection, dry_run } = self;
        let work = async |mq: &Mq| {
            let letters = selection.letters(mq);
            let _spinner = progress::spinner(if *dry_run { "counting" } else { verb.doing });
            Ok(if *dry_run { letters.summary(|| ()).await?.total() } else { change(&letters).await? })
        };
        let letters = selection.name.connected(global, work).await?;
        if *dry_run {
            report_count(
                letters,
                NOUN,
                &format!("would_{}", verb.stem),
                &format!("would be {}", verb.done),
                selection.json,
            )
            .await
        } else {
            report_count(letters, NOUN, verb.done, verb.done, selection.json).await
        }
    }
}

#[derive(clap::Args)]
pub(super) struct Resend {
    #[command(flatten)]
    name: GroupName,
    /// Print the count as JSON
    #[arg(long)]
    json: bool,
}

impl Resend {
    pub(super) async fn run(&self, global: &GlobalOptions) -> Outcome {
        let work = async |mq: &Mq| {
            let corrected = read_letters(mq).await?;
            let _spinner = progress::spinner("resending");
            Ok(mq.dead_letters(&self.name.topic, &self.name.group).resend(corrected).await?)
        };
        report_count(self.name.connected(global, work).await?, NOUN, "resent", "resent", self.json).await
    }
}

async fn read_letters(mq: &Mq) -> Outcome<Vec<QueueMessage>> {
    const MEND: &str = "keep each letter on one line, as `dlq list --json` prints it";
    let mut letters = Vec::new();
    let mut lines = input::lines(json_form::longest_line(mq.config()));
    while let Some(Line { number, content, .. }) = lines.recv().await {
        let bad_line = |why: String| Failure::failed(format!("line {number}: {why}\nnothing was sent"));
        let Some(letter) = content.and_then(|line| json_form::read(&line, MEND)).map_err(bad_line)? else {
            continue;
        };
        if letter.message_id().is_empty() {
            return Err(bad_line("it has no `message_id`; keep that of the dead letter".into()));
        }
        letters.push(letter);
    }
    Ok(letters)
}
