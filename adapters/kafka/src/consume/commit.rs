//! Committing offsets. Every position that acks have moved reaches the broker through [`Commits::commit`].
//!
//! It is called soon after an ack by the committer thread, before a partition is given up, when a consumer closes, and
//! by a relay after it has moved messages on. The one other commit is a new group's start, in `admin::groups`.

use std::{convert::Infallible, sync::Arc};

use anymq_core::{Result, adapter::CommitThrottle};
use parking_lot::Mutex;
use rdkafka::{
    TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
};

use super::offsets::Offsets;
use crate::connection::TopicGroup;

/// Stores the positions of one client on the broker.
pub(super) struct Commits {
    names: TopicGroup,
    offsets: Arc<Offsets>,
    /// Held from reading the positions until the broker has them, so that no commit overtakes another.
    in_progress: Mutex<()>,
}

impl Commits {
    pub(super) fn new(names: TopicGroup, offsets: Arc<Offsets>) -> Self {
        Self { names, offsets, in_progress: Mutex::default() }
    }

    /// Commits every position that has moved, and blocks until the broker has answered.
    pub(super) fn commit(&self, client: &BaseConsumer<impl ConsumerContext>) -> KafkaResult<()> {
        let _in_progress = self.in_progress.lock();
        let positions = self.offsets.lock().tracker.uncommitted();
        if positions.is_empty() {
            return Ok(());
        }
        if client.assignment_lost() {
            return Err(KafkaError::ConsumerCommit(Code::AssignmentLost));
        }
        client.commit(&self.names.position_list(&positions)?, CommitMode::Sync)?;
        let mut offsets = self.offsets.lock();
        for (partition, position) in positions {
            offsets.tracker.mark_committed(&partition, position);
        }
        Ok(())
    }

    /// Commits after each ack, and again after a failure, without end. It blocks, so it needs a thread of its own.
    pub(super) async fn keep_committing(
        &self,
        client: &BaseConsumer<impl ConsumerContext>,
        throttle: &CommitThrottle,
    ) -> Result<Infallible> {
        let committer = &self.offsets.committer;
        let commit = || async {
            if let Err(error) = self.commit(client) {
                tracing::debug!(%error, "a commit failed and will be repeated");
                committer.request();
            }
            Ok(())
        };
        committer.run(throttle, commit).await
    }

    /// Commits for the last time before these partitions are given up, and stops tracking them.
    pub(super) fn commit_and_revoke(
        &self,
        client: &BaseConsumer<impl ConsumerContext>,
        partitions: &TopicPartitionList,
    ) {
        if let Err(error) = self.commit(client) {
            let group = &self.names.group;
            tracing::warn!(%error, group, "could not commit before a rebalance; some messages will come again");
        }
        // The committer thread may have begun another commit, which must end while the partitions are still ours.
        let _in_progress = self.in_progress.lock();
        let mut offsets = self.offsets.lock();
        for entry in partitions.elements() {
            offsets.tracker.revoke(&entry.partition());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rdkafka::{
        ClientConfig, Offset,
        mocking::MockCluster,
        types::{RDKafkaApiKey, RDKafkaRespErr},
    };
    use tokio::time::{sleep, timeout};

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    #[tokio::test]
    async fn a_failed_commit_is_repeated_without_another_ack() {
        let broker = MockCluster::new(1).unwrap();
        broker.create_topic("t", 1, 1).unwrap();
        // The client does not repeat a commit after this error by itself.
        let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED;
        broker.request_errors(RDKafkaApiKey::OffsetCommit, &[refusal, refusal]);
        let mut settings = ClientConfig::new();
        settings.set("bootstrap.servers", broker.bootstrap_servers()).set("group.id", "g");
        let client: BaseConsumer = settings.create().unwrap();
        let names = TopicGroup { topic: "t".into(), group: "g".into(), commit_metadata: "" };
        let offsets = Arc::new(Offsets::default());
        let commits = Commits::new(names.clone(), offsets.clone());

        offsets.lock().tracker.assign(0);
        let token = offsets.lock().tracker.deliver(&0, 6).unwrap();
        offsets.ack(&token);
        let committed = async {
            while !offsets.lock().tracker.uncommitted().is_empty() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let throttle = CommitThrottle::default();
        tokio::select! {
            ended = commits.keep_committing(&client, &throttle) => panic!("{ended:?}"),
            outcome = timeout(PATIENCE, committed) => outcome.unwrap(),
        }
        let stored = client.committed_offsets(names.offset_list([(0, Offset::Invalid)]).unwrap(), PATIENCE);
        assert_eq!(stored.unwrap().elements()[0].offset(), Offset::Offset(7));
    }
}
