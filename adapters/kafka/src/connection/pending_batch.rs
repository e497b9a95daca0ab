//! Gathers the client's reports on single records into one report on their batch.

use std::sync::Arc;

use anymq_core::Confirmations;
use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::sync::oneshot;

/// A record that the client queued and could not deliver.
pub(crate) struct Failure {
    /// The message's place in its batch.
    pub(crate) index: usize,
    pub(crate) code: Code,
}

/// A batch on its way. Each of its records holds a reference, and the report is sent when the last is dropped.
pub(crate) struct PendingBatch {
    confirmations: Confirmations,
    failures: Mutex<Vec<Failure>>,
    report: Option<oneshot::Sender<Vec<Failure>>>,
}

impl PendingBatch {
    pub(crate) fn new(confirmations: Confirmations) -> (Arc<Self>, oneshot::Receiver<Vec<Failure>>) {
        let (sender, receiver) = oneshot::channel();
        (Arc::new(Self { confirmations, failures: Mutex::default(), report: Some(sender) }), receiver)
    }
}

impl Drop for PendingBatch {
    fn drop(&mut self) {
        if let Some(report) = self.report.take() {
            _ = report.send(std::mem::take(self.failures.get_mut()));
        }
    }
}

/// A record's place in its batch.
pub(crate) struct RecordRef {
    pub(crate) batch: Arc<PendingBatch>,
    pub(crate) index: usize,
}

impl RecordRef {
    pub(super) fn confirm(&self) {
        self.batch.confirmations.insert(self.index);
    }

    pub(super) fn fail(&self, code: Code) {
        self.batch.failures.lock().push(Failure { index: self.index, code });
    }
}
