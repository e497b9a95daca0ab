//! Running cases on a backend.

use std::{fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anymq::{Backend, MessageQueueConfig};
use futures::FutureExt;

use crate::{cases, kit::Kit};

/// A backend, and the configuration that reaches its broker.
#[derive(Clone)]
pub struct Target {
    backend: Arc<dyn Backend>,
    config: MessageQueueConfig,
    case_timeout: Duration,
}

impl Target {
    /// The configuration's `backend` key does not matter: this backend is used.
    pub fn new(backend: impl Backend, config: MessageQueueConfig) -> Self {
        let config = config.with_backend(backend.name());
        Self { config, backend: Arc::new(backend), case_timeout: Duration::from_secs(240) }
    }

    /// How long a case may take before it fails as hanging. The default, 4 minutes, is far above what any needs on a
    /// busy machine, and leaves time for a case to give up by itself, after 90 s, and say what it waited for.
    #[must_use]
    pub fn with_case_timeout(self, case_timeout: Duration) -> Self {
        Self { case_timeout, ..self }
    }

    /// Runs every case, one after another.
    pub async fn run(&self) -> Report {
        let mut failures = Vec::new();
        for name in cases::names() {
            if let Err(why) = self.run_case(name).await {
                failures.push((name, why));
            }
        }
        Report { failures }
    }

    /// Runs one case by name. The error says why it failed.
    pub async fn run_case(&self, name: &str) -> Result<(), String> {
        let kit = Kit::new(self.backend.clone(), self.config.clone());
        let case = cases::find(name, kit.clone()).ok_or("there is no such case")?;
        let outcome = caught(self.case_timeout, case).await;
        outcome.and(caught(self.case_timeout, kit.clean_up()).await)
    }

    #[doc(hidden)]
    pub fn block_on_case(&self, name: &str) -> Result<(), String> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        runtime.map_err(|error| error.to_string())?.block_on(self.run_case(name))
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Target").field(&self.backend.name()).finish()
    }
}

async fn caught(limit: Duration, work: impl Future<Output = ()>) -> Result<(), String> {
    let ended = tokio::time::timeout(limit, AssertUnwindSafe(work).catch_unwind()).await;
    ended.map_err(|_| format!("it did not end within {limit:?}"))?.map_err(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        text.unwrap_or("it panicked").to_owned()
    })
}

/// The outcome of [`Target::run`].
#[derive(Clone, Debug)]
#[must_use = "check the report, for example with `assert_passed`"]
pub struct Report {
    failures: Vec<(&'static str, String)>,
}

impl Report {
    /// Each case that failed, with the reason.
    pub fn failures(&self) -> impl Iterator<Item = (&str, &str)> {
        self.failures.iter().map(|(name, why)| (*name, why.as_str()))
    }

    /// Panics, naming every failure, unless all cases passed.
    pub fn assert_passed(&self) {
        let lines: Vec<_> = self.failures().map(|(name, why)| format!("{name}: {why}")).collect();
        assert!(
            lines.is_empty(),
            "{} of {} cases failed:\n{}",
            lines.len(),
            cases::names().count(),
            lines.join("\n")
        );
    }
}
