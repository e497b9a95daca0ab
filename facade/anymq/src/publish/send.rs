//! Handing a batch to the backend, until the broker has confirmed it or the time is up.

use std::time::Duration;

use anymq_core::{Error, ErrorKind, Outbound, Receipts, Result, Topic};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{connection::Connection, time::outage_backoff};

/// How long after its deadline a backend may take to give its own, more telling error.
pub(super) const GRACE: Duration = Duration::from_millis(100);

/// The most tries at a message that each try stores in part.
const MAX_PARTIAL_TRIES: u8 = 3;

/// Sends a batch, and sends again what an outage failed. Gives one receipt per message by the deadline.
pub(super) async fn send_with_retries(connection: &Connection, batch: Outbound) -> Receipts {
    let batch = batch.with_load(connection.operations_under_way());
    let mut receipts = send_once(connection, batch.clone()).await;
    let mut backoff = None;
    let mut partial_tries = 0;
    loop {
        let failed: Vec<_> = (0..receipts.len()).filter(|&index| is_outage(&receipts[index])).collect();
        if failed.is_empty() || Instant::now() >= batch.deadline() {
            return receipts;
        }
        for index in (0..receipts.len()).filter(|&index| receipts[index].is_ok()) {
            batch.confirmations().insert(index);
        }
        if failed.iter().any(|&index| receipts[index].as_ref().is_err_and(Error::is_stored_in_part)) {
            partial_tries += 1;
            if partial_tries == MAX_PARTIAL_TRIES {
                return receipts;
            }
            sleep_until(next_partial_try(partial_tries, batch.deadline())).await;
        } else if timeout_at(batch.deadline(), backoff.get_or_insert_with(outage_backoff).wait())
            .await
            .is_err()
        {
            return receipts;
        }
        let again = batch.part(&failed);
        for (index, receipt) in failed.into_iter().zip(send_once(connection, again).await) {
            match receipt {
                Err(error) if error.is_stored_in_part() => receipts[index] = Err(error),
                // A last try that the deadline cut short says less than the failure before it.
                Err(error) if error.kind() == ErrorKind::Timeout => {}
                Err(error) if error.kind() != ErrorKind::Unavailable => {
                    let doing = "a first try may have stored the message, and the next one failed";
                    receipts[index] = Err(error.with_may_be_stored().context(doing));
                }
                receipt => receipts[index] = receipt,
            }
        }
    }
}

/// The second try outlasts an election. The third comes late enough for a broker to have given up on a silent replica.
fn next_partial_try(tries: u8, deadline: Instant) -> Instant {
    let now = Instant::now();
    let longest = Duration::from_secs(if tries == 1 { 1 } else { 15 });
    now + longest.min(deadline.saturating_duration_since(now) / 2)
}

fn is_outage(receipt: &Result<()>) -> bool {
    receipt.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout))
}

async fn send_once(connection: &Connection, batch: Outbound) -> Receipts {
    let topic = batch.topic().clone();
    let count = batch.messages().len();
    let confirmations = batch.confirmations().clone();
    let mut receipts = match timeout_at(batch.deadline() + GRACE, connection.backend.publish(batch)).await {
        Ok(receipts) if receipts.len() == count => receipts,
        Ok(_) => {
            let error = Error::new(ErrorKind::Backend, "the backend did not give one receipt per message");
            vec![Err(error.with_may_be_stored()); count]
        }
        Err(_) => vec![Err(unconfirmed(&topic)); count],
    };
    for (index, receipt) in receipts.iter_mut().enumerate() {
        if receipt.is_err() && confirmations.contains(index) {
            *receipt = Ok(());
        }
    }
    receipts
}

pub(super) fn unconfirmed(topic: &Topic) -> Error {
    let text = format!(
        "the broker did not confirm a message for topic '{topic}' in time, so it may or may not be stored; \
         check the broker, or raise `timeouts.publish`"
    );
    Error::new(ErrorKind::Timeout, text)
}
