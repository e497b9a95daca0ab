//! Choosing dead letters.

use anymq::{DeadLetters, Mq};
use clap::builder::NonEmptyStringValueParser;

use crate::{args::GroupName, values};

#[derive(clap::Args)]
pub(super) struct Selection {
    #[command(flatten)]
    pub(super) name: GroupName,
    /// Only the letter with this message id; repeat it for more [default: all]
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<String>,
    /// Only letters whose error has this text in it
    // An empty one, as from an unset variable, would choose all.
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    error: Option<String>,
    /// Only letters with this key
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// Only letters that have failed since this time: RFC 3339, or how long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = values::past_time)]
    since: Option<u64>,
    /// Print JSON: a line for each letter or error, or the count
    #[arg(long)]
    pub(super) json: bool,
}

impl Selection {
    pub(super) fn letters(&self, mq: &Mq) -> DeadLetters {
        let mut letters = mq.dead_letters(&self.name.topic, &self.name.group);
        if !self.ids.is_empty() {
            letters = letters.ids(&self.ids);
        }
        if let Some(text) = &self.error {
            letters = letters.error_contains(text);
        }
        if let Some(key) = &self.key {
            letters = letters.key(key);
        }
        if let Some(time_ms) = self.since {
            letters = letters.since(time_ms);
        }
        letters
    }

    pub(super) fn is_all(&self) -> bool {
        self.ids.is_empty() && self.error.is_none() && self.key.is_none() && self.since.is_none()
    }
}
