//! Asking before a command destroys something.

use std::io::{self, IsTerminal};

use crate::{
    failure::{Failure, Outcome},
    output,
};

#[derive(clap::Args)]
pub(crate) struct Consent {
    /// Do not ask. Without a terminal, this is needed
    #[arg(long, short)]
    yes: bool,
    /// Say what would be done, and do nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
}

impl Consent {
    /// Fails unless the user agrees to the deed, which ends the sentence "this would".
    pub(crate) async fn obtain(&self, deed: &str) -> Outcome {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(Failure::usage(format!("this would {deed}; add --yes to do it")));
        }
        output::stderr(format!("This will {deed}. Go on? [y/N] ").as_bytes());
        let answer =
            tokio::task::spawn_blocking(|| io::stdin().lines().next()).await.map_err(Failure::failed)?;
        match answer.and_then(Result::ok).unwrap_or_default().trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Failure::failed("nothing was done")),
        }
    }
}
