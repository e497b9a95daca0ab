//! Gathers the client's reports on single records into one report on their batch.

use std::sync::Arc;

use anymq_core::Confirmations;
use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::sync::oneshot;

use crate::protocol::producing::Report;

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

impl Report for RecordRef {
    fn report(self, outcome: Result<i64, Code>) {
        let code = match outcome {
            Ok(0..) => return self.batch.confirmations.insert(self.index),
            // Without an offset, librdkafka has only inferred the success from that of a later batch. That is wrong
            // when the broker refused a producer's very first batch, since it then takes any sequence number.
            Ok(_) => Code::NoOffset,
            Err(code) => code,
        };
        self.batch.failures.lock().push(Failure { index: self.index, code });
    }
}
