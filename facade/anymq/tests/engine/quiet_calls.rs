//! Callers and servers after a time without calls.

use std::{sync::Arc, time::Duration};

use anymq::{ErrorKind, Request};
use futures::{TryStreamExt, future::ok, stream};
use tokio::{runtime::Handle, time::sleep};

use crate::support::memory;

const HOUR: Duration = Duration::from_secs(3600);

/// A server gives a stream up once its reader has sent no credit for a while.
#[tokio::test(start_paused = true)]
async fn a_stream_after_a_quiet_hour_is_kept_alive_by_its_credits() {
    let mq = memory().await;
    let late_chunk = |_: Request<()>| {
        ok(stream::once(async {
            sleep(HOUR).await;
            Ok(7)
        }))
    };
    let _server = mq.serve("t").on_stream(late_chunk).start().await.unwrap();
    for _ in 0..2 {
        let chunks = mq.remote("t").stream::<u8>(()).timeout(2 * HOUR).await.unwrap();
        assert_eq!(chunks.try_collect::<Vec<_>>().await.unwrap(), [7]);
        sleep(HOUR).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_closed_server_keeps_no_task_and_drops_its_handler() {
    let (mq, held) = (memory().await, Arc::new(()));
    let mut tasks = Vec::new();
    for _ in 0..2 {
        let held = held.clone();
        let handler = move |_: Request<()>| ok(Arc::strong_count(&held));
        let server = mq.serve("t").on_invoke(handler).start().await.unwrap();
        for _ in 0..3 {
            assert_eq!(mq.remote("t").invoke::<usize>(()).await.unwrap(), 2);
        }
        server.close().await.unwrap();
        sleep(HOUR).await;
        tasks.push(Handle::current().metrics().num_alive_tasks());
    }
    assert_eq!(Arc::strong_count(&held), 1);
    assert_eq!(tasks[0], tasks[1]);
}

/// A paused clock jumps from timer to timer, so one that kept ticking would take hours to reach the end of this call.
#[tokio::test(start_paused = true)]
async fn a_call_that_only_waits_keeps_no_timer_ticking() {
    let mq = memory().await;
    let calling = mq.remote("t").invoke::<()>(()).timeout(Duration::ZERO);
    assert_eq!(calling.await.unwrap_err().kind(), ErrorKind::Timeout);
}
