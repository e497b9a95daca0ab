//! The throwaway topics of `check` and `bench`.

use anymq::{Mq, Server, Subscription};

use crate::{failure::Outcome, session::first_failure, stop::Stop};

/// The group that every server joins.
const SERVER_GROUP: &str = "default";

/// A topic for messages and one for calls, with what reads them.
pub(crate) struct Scratch {
    pub(crate) messages: String,
    pub(crate) calls: String,
    pub(crate) subscription: Option<Subscription>,
    pub(crate) server: Option<Server>,
}

impl Scratch {
    pub(crate) const GROUP: &str = "probe";

    /// Does the work, and removes what it made, also after a failure or Ctrl-C.
    pub(crate) async fn with<T>(
        stop: &Stop,
        mq: &Mq,
        purpose: &str,
        work: impl AsyncFnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let messages = format!("anymq-{purpose}-{}", &uuid::Uuid::new_v4().simple().to_string()[..12]);
        let mut scratch =
            Self { calls: format!("{messages}-calls"), messages, subscription: None, server: None };
        let outcome = stop.interruptible(work(&mut scratch)).await;
        let removed = scratch.remove(mq).await;
        first_failure(outcome, removed.map_err(Into::into))
    }

    async fn remove(self, mq: &Mq) -> anymq::Result<()> {
        let remove = async |topic: &str, group| {
            let removed = mq.remove_group(topic, group).await.and(mq.remove_topic(topic).await);
            removed.map_err(|error| error.context(format!("the temporary topic '{topic}' is left behind")))
        };
        let messages = async {
            let closed = match self.subscription {
                Some(subscription) => subscription.close().await,
                None => Ok(()),
            };
            remove(&self.messages, Self::GROUP).await.and(closed)
        };
        let calls = async {
            let closed = match self.server {
                Some(server) => server.close().await,
                None => Ok(()),
            };
            remove(&self.calls, SERVER_GROUP).await.and(closed)
        };
        let (messages, calls) = tokio::join!(messages, calls);
        messages.and(calls)
    }
}

#[cfg(test)]
mod tests {
    use anymq::{MessageQueueConfig, MessageQueueFactory};

    use super::*;
    use crate::{failure::Failure, testing::stderr_of};

    /// The failure of work that ends with `failure`, and whose topics cannot be removed.
    #[tokio::main(flavor = "current_thread")]
    async fn with_failed_removal(failure: Failure) -> Failure {
        let config = MessageQueueConfig::default().with_backend("memory");
        let mq = MessageQueueFactory::new().create(&config).await.unwrap();
        mq.shutdown().await.unwrap();
        Scratch::with::<()>(&Stop::default(), &mq, "test", async |_| Err(failure)).await.unwrap_err()
    }

    #[test]
    fn a_topic_that_is_left_behind_by_failed_work_is_one_warning() {
        let failure = Failure::failed("work");
        let stderr = stderr_of(|| assert_eq!(with_failed_removal(failure.clone()), failure));
        assert_eq!(stderr.matches("is left behind").count(), 1, "{stderr}");
    }

    #[test]
    fn after_a_closed_pipe_a_topic_that_is_left_behind_is_the_failure_and_no_warning() {
        let stderr = stderr_of(|| {
            assert!(with_failed_removal(Failure::PipeClosed).to_string().contains("is left behind"))
        });
        assert_eq!(stderr, "");
    }
}
