//! Keeps one task that has ended its job for the next job, since waking a task costs less than spawning one.

use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(super) struct SpareTask<Job>(Mutex<Option<oneshot::Sender<Job>>>);

impl<Job> SpareTask<Job> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Makes the caller the spare task, unless there is one. The receiver gets its next job, and fails once this is dropped.
    pub(super) fn stand_by(&self) -> Option<oneshot::Receiver<Job>> {
        let mut spare = self.0.lock();
        if spare.is_some() {
            return None;
        }
        let (sender, receiver) = oneshot::channel();
        *spare = Some(sender);
        Some(receiver)
    }

    /// Gives the job to the spare task, or back if there is none.
    pub(super) fn hand_over(&self, job: Job) -> Result<(), Job> {
        let Some(spare) = self.0.lock().take() else { return Err(job) };
        spare.send(job)
    }
}
