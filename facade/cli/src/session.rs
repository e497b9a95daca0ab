//! The options of every command, and the connection that they lead to.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anymq::{MessageQueueConfig, MessageQueueFactory, Mq};

use crate::{
    failure::{Failure, Outcome},
    output,
    stop::Stop,
    validator::Validator,
};

pub(crate) const DEFAULT_FILE: &str = "mq.toml";

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct GlobalOptions {
    /// The configuration [default: $ANYMQ_CONFIG, else ./mq.toml if it exists]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Use this backend in place of the configured one: pulsar, amqp, rocketmq, kafka, sqlite or memory
    #[arg(long, global = true, value_name = "NAME", value_hint = clap::ValueHint::Other)]
    pub(crate) backend: Option<String>,
    /// Log what anymq does, and the client libraries' warnings
    #[arg(short, long, global = true)]
    pub(crate) verbose: bool,
}

impl GlobalOptions {
    /// The file that the user named, if any.
    pub(crate) fn named_file(&self) -> Option<PathBuf> {
        let variable = || std::env::var_os("ANYMQ_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        self.config.clone().or_else(variable)
    }

    /// Reads the configuration, and starts to listen for signals.
    pub(crate) fn session(&self) -> Outcome<Session> {
        let file =
            self.named_file().or_else(|| Path::new(DEFAULT_FILE).exists().then(|| DEFAULT_FILE.into()));
        let mut config = match file {
            Some(file) => MessageQueueConfig::load(file)?,
            None => MessageQueueConfig::from_env()?,
        };
        if let Some(backend) = &self.backend {
            config = config.with_backend(backend);
        }
        Ok(Session { validator: Validator::new(&config)?, config, stop: Stop::listen()? })
    }
}

/// One run of a command that needs a broker.
pub(crate) struct Session {
    pub(crate) config: MessageQueueConfig,
    pub(crate) validator: Validator,
    pub(crate) stop: Stop,
}

impl Session {
    /// Connects, does the work, and shuts down however the work ends.
    pub(crate) async fn connected<T>(&self, work: impl AsyncFnOnce(&Mq) -> Outcome<T>) -> Outcome<T> {
        self.connected_to(&self.config, work).await
    }

    /// Like [`connected`](Self::connected), with another configuration.
    pub(crate) async fn connected_to<T>(
        &self,
        config: &MessageQueueConfig,
        work: impl AsyncFnOnce(&Mq) -> Outcome<T>,
    ) -> Outcome<T> {
        let mq = self.stop.interruptible(MessageQueueFactory::new().create(config)).await?;
        let work_and_shutdown =
            async { first_failure(work(&mq).await, mq.shutdown().await.map_err(Failure::from)) };
        tokio::select! {
            outcome = work_and_shutdown => outcome,
            () = self.stop.forced() => {
                _ = mq.shutdown().timeout(Duration::from_millis(200)).await;
                Err(Failure::failed("stopped at once; messages that were not acked will come again"))
            }
        }
    }

    /// For commands that make sense only together with another process.
    pub(crate) fn warn_if_memory(&self) {
        if is_memory(&self.config) {
            output::warning(MEMORY_IS_LOCAL);
        }
    }
}

const MEMORY_IS_LOCAL: &str = "the memory backend lives only within one process, so this command shares no message \
                               with any other; choose a broker with `backend` in mq.toml or with --backend";

pub(crate) fn is_memory(config: &MessageQueueConfig) -> bool {
    config.backend() == "memory"
}

/// Joins the outcome of some work with that of cleaning up after it. If both failed, the clean-up's failure is printed
/// as a warning, unless it is the same. A closed pipe hides no real failure.
pub(crate) fn first_failure<T>(work: Outcome<T>, cleanup: Outcome) -> Outcome<T> {
    let Err(cleanup_failure) = cleanup else { return work };
    match work {
        Ok(_) | Err(Failure::PipeClosed) => Err(cleanup_failure),
        Err(failure) => {
            if cleanup_failure != failure {
                output::warning(cleanup_failure);
            }
            Err(failure)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::stderr_of;

    fn failed(text: &str) -> Outcome {
        Err(Failure::failed(text))
    }

    #[test]
    fn a_failed_cleanup_after_failed_work_is_a_warning() {
        let stderr =
            stderr_of(|| assert_eq!(first_failure(failed("work"), failed("cleanup")), failed("work")));
        assert_eq!(stderr, "warning: cleanup\n");
    }

    #[test]
    fn the_failure_that_is_returned_is_no_warning_too() {
        let stderr = stderr_of(|| {
            for work in [Ok(()), Err(Failure::PipeClosed), failed("cleanup")] {
                assert_eq!(first_failure(work, failed("cleanup")), failed("cleanup"));
            }
            assert_eq!(first_failure(failed("work"), Ok(())), failed("work"));
        });
        assert_eq!(stderr, "");
    }
}
