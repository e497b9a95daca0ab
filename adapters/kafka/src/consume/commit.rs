//! Committing offsets. Every position that acks have moved reaches the broker through [`Commits`].
//!
//! It commits soon after an ack on the committer thread, before a partition is given up, when a consumer closes, and for
//! a relay after it has moved messages on. The one other commit is a new group's start, in `admin::groups`.
//!
//! A commit's metadata lists the offsets that are finished beyond its position. Earlier versions do not find the group's
//! `ordered` setting in such metadata, so the list is written only where it saves repeats.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use anymq_core::{
    Result,
    adapter::{CommitThrottle, Progress},
};
use parking_lot::Mutex;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
};

use super::{offsets::Offsets, stall::Stalls};
use crate::{connection::TopicGroup, error, names, protocol::ffi};

#[derive(Clone, Copy)]
enum Occasion {
    /// The partitions stay ours, so a list of finished offsets helps only after a crash.
    Routine,
    /// The next owner goes on from this commit.
    Last,
}

impl Occasion {
    /// From how many finished offsets beyond the position they are listed.
    fn fewest_listed(self) -> u64 {
        match self {
            Self::Routine => 100,
            Self::Last => 1,
        }
    }
}

/// Stores the positions of one client on the broker.
pub(super) struct Commits {
    names: TopicGroup,
    offsets: Arc<Offsets>,
    stalls: Arc<Stalls>,
    /// Held from reading the positions until the broker has them, so that no commit overtakes another.
    stored: Mutex<Stored>,
    contact: Mutex<Contact>,
}

#[derive(Default)]
struct Stored {
    /// What the broker has for each partition, as far as this client knows.
    progress: HashMap<i32, Progress>,
    /// The broker's `offset.metadata.max.bytes` has proved too low for a list.
    refuses_lists: bool,
}

/// What commits have shown about the membership.
#[derive(Default)]
struct Contact {
    /// The next commit is to be sent even if nothing has moved.
    is_probe_wanted: bool,
    /// When the last commit began that the broker has taken.
    confirmed_at: Option<Instant>,
    /// When the last commit began that the broker has refused as not from a member.
    expelled_at: Option<Instant>,
}

impl Commits {
    pub(super) fn new(names: TopicGroup, offsets: Arc<Offsets>, stalls: Arc<Stalls>) -> Self {
        Self { names, offsets, stalls, stored: Mutex::default(), contact: Mutex::default() }
    }

    /// Goes on in a partition that was just assigned, from the progress that the broker has.
    pub(super) fn resume(&self, partition: i32, progress: Progress) {
        let mut stored = self.stored.lock();
        self.offsets.lock().tracker.resume(&partition, &progress);
        stored.progress.insert(partition, progress);
    }

    /// Commits every position that has moved, and blocks until the broker has answered.
    pub(super) fn commit(&self, client: &BaseConsumer<impl ConsumerContext>) -> KafkaResult<()> {
        let mut stored = self.stored.lock();
        if std::mem::take(&mut self.contact.lock().is_probe_wanted) {
            stored.progress.clear();
        }
        self.store(client, &mut stored, self.offsets.progress(), Occasion::Routine)
    }

    /// The same for a consumer that closes.
    pub(super) fn commit_last(&self, client: &BaseConsumer<impl ConsumerContext>) -> KafkaResult<()> {
        let mut stored = self.stored.lock();
        self.store(client, &mut stored, self.offsets.progress(), Occasion::Last)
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

    /// Revokes these partitions' tokens, and commits for the last time before they are given up.
    ///
    /// The tokens go first: a member that is cut off waits long for a commit, and its handlers must not.
    pub(super) fn revoke_and_commit(
        &self,
        client: &BaseConsumer<impl ConsumerContext>,
        partitions: &[i32],
    ) -> KafkaResult<()> {
        let last = self.offsets.revoke(partitions);
        // The committer thread may have begun another commit, which must end while the partitions are still ours.
        let mut stored = self.stored.lock();
        let outcome = self.store(client, &mut stored, last, Occasion::Last);
        stored.progress.retain(|partition, _| !partitions.contains(partition));
        self.stalls.end_commit();
        outcome
    }

    /// Has the committer thread commit even if nothing has moved, so that [`is_out_of_touch`](Self::is_out_of_touch) can
    /// tell.
    pub(super) fn probe(&self) {
        self.contact.lock().is_probe_wanted = true;
        self.offsets.committer.request();
    }

    /// Whether, after `start`, the broker has disowned this member or has taken no commit for as long as `limit`.
    pub(super) fn is_out_of_touch(&self, start: Instant, limit: Duration) -> bool {
        let contact = self.contact.lock();
        contact.expelled_at >= Some(start)
            || contact.confirmed_at.unwrap_or(start).max(start).elapsed() >= limit
    }

    fn store(
        &self,
        client: &BaseConsumer<impl ConsumerContext>,
        stored: &mut Stored,
        mut news: Vec<(i32, Progress)>,
        occasion: Occasion,
    ) -> KafkaResult<()> {
        for (_, progress) in &mut news {
            if stored.refuses_lists || progress.finished_count() < occasion.fewest_listed() {
                *progress = Progress::at(progress.position());
            }
        }
        news.retain(|(partition, new)| !stored.progress.get(partition).is_some_and(|old| covers(old, new)));
        if !news.is_empty() {
            match self.send(client, &news) {
                Err(KafkaError::ConsumerCommit(Code::OffsetMetadataTooLarge)) if !stored.refuses_lists => {
                    tracing::warn!(
                        group = self.names.group,
                        "Kafka refuses the list of finished messages in a commit, so those behind an unfinished one \
                         will come again; set the broker's `offset.metadata.max.bytes` to 4096 or more"
                    );
                    stored.refuses_lists = true;
                    return self.store(client, stored, news, occasion);
                }
                outcome => outcome?,
            }
            stored.progress.extend(news);
        }
        self.stalls.end_commit();
        Ok(())
    }

    /// Makes one request, and notes how it went.
    fn send(&self, client: &BaseConsumer<impl ConsumerContext>, news: &[(i32, Progress)]) -> KafkaResult<()> {
        if client.assignment_lost() {
            return Err(KafkaError::ConsumerCommit(Code::AssignmentLost));
        }
        let mut list = TopicPartitionList::new();
        for (index, (partition, progress)) in news.iter().enumerate() {
            let mut entry = list.add_partition(&self.names.topic, *partition);
            entry.set_offset(Offset::Offset(progress.position() as i64))?;
            entry.set_metadata(names::metadata_with_progress(self.names.commit_metadata, progress));
            let epoch = self.offsets.lock().epochs.at(*partition, progress.position());
            ffi::set_listed_epoch(&mut list, index, epoch);
        }
        let began = Instant::now();
        self.stalls.begin_commit();
        let outcome = client.commit(&list, CommitMode::Sync);
        match &outcome {
            Ok(()) => self.contact.lock().confirmed_at = Some(began),
            Err(failure) => {
                self.stalls.fail_commit(error::code_of(failure));
                if error::is_expelled(failure) {
                    self.contact.lock().expelled_at = Some(began);
                }
            }
        }
        outcome
    }
}

/// Whether committing `new` would tell the broker nothing beyond `old`.
fn covers(old: &Progress, new: &Progress) -> bool {
    old == new || (old.position() == new.position() && new.finished_count() == 0)
}

#[cfg(test)]
mod tests {
    use rdkafka::{
        ClientConfig,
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
        let commits = Commits::new(names.clone(), offsets.clone(), Arc::new(Stalls::new(PATIENCE)));

        offsets.lock().tracker.assign(0);
        let token = offsets.lock().tracker.deliver(&0, 6).unwrap();
        offsets.ack(token);
        let committed = async {
            while commits.stored.lock().progress.is_empty() {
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
