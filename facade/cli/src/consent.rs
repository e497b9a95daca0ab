//! Asking before a command destroys something.

use std::io::{self, IsTerminal};

use serde_json::Value;

use crate::{
    failure::{Failure, Outcome},
    json, output,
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
    /// Does the work if the user agrees to the deed, and reports that. With `--json`, the report is `facts` and `dry_run`.
    pub(crate) async fn act(
        &self,
        deed: &str,
        facts: Option<Value>,
        work: impl Future<Output = anymq::Result<()>>,
    ) -> Outcome {
        if !self.dry_run {
            self.obtain(deed).await?;
            work.await?;
        }
        match facts {
            Some(mut facts) => {
                facts["dry_run"] = self.dry_run.into();
                return json::print(&facts).await;
            }
            None if self.dry_run => output::note(format!("this would {deed}")),
            None => output::note(format!("done: {deed}")),
        }
        Ok(())
    }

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
