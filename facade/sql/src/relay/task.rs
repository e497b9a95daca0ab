//! The life of a relay: standing by, leading, and starting over after any failure.

use std::time::Duration;

use anymq::{ErrorKind, Result};
use tokio::time::sleep;

use super::{
    leader::{Context, Leader},
    lease::Lease,
    pace::Pace,
};
use crate::store::format;

/// How often a relay that stands by asks for the lease, unless the lease is shorter.
const STANDBY_INTERVAL: Duration = Duration::from_millis(500);

/// Longer than that, so that a relay which cannot reach its broker leaves the lease to one that can.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// After a failure that an operator must mend. Each try may publish another copy of a row that cannot be deleted.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);

/// How long a relay that is asked to stop waits for the broker. Rows that are not confirmed by then are published again.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn run(cx: Context, lease_duration: Duration, mut pace: Pace) -> Result<()> {
    while !cx.stop.is_cancelled() {
        let lease = Lease::new(&*cx.pool, cx.mq.instance(), lease_duration);
        let pause = match take_turn(&cx, &lease, &mut pace).await {
            Ok(()) => STANDBY_INTERVAL.min(lease_duration / 2),
            Err(error) => {
                cx.report.fail(&error);
                if error.kind() == ErrorKind::Closed {
                    return Err(error);
                }
                if error.is_temporary() { PAUSE_AFTER_FAILURE } else { PAUSE_AFTER_REFUSAL }
            }
        };
        cx.stop.run_until_cancelled(sleep(pause)).await;
    }
    Ok(())
}

/// Leads until a failure or the stop, unless another relay does.
async fn take_turn(cx: &Context, lease: &Lease<'_>, pace: &mut Pace) -> Result<()> {
    if !cx.stop.run_until_cancelled(lease.acquire()).await.unwrap_or(Ok(false))? {
        cx.report.stand_by();
        return Ok(());
    }
    cx.report.set_leader(true);
    let leading = async {
        format::check_for_relay(&*cx.pool).await?;
        Leader::new(cx, lease).run(pace).await
    };
    let out_of_time = async {
        cx.stop.cancelled().await;
        sleep(STOP_TIMEOUT).await;
    };
    let outcome = tokio::select! {
        biased;
        lost = lease.keep() => Err(lost),
        outcome = leading => outcome,
        () = out_of_time => Ok(()),
    };
    cx.report.set_leader(false);
    lease.release().await;
    outcome
}
