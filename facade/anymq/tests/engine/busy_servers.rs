//! What calls can rely on while their server is kept busy.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    time::Duration,
};

use anymq::{ErrorKind, Request};
use futures::future::ok;
use tokio::task::{JoinSet, yield_now};

use crate::support::memory;

/// With so many callers, the requests use up Tokio's budget for the server's task in every turn.
#[tokio::test]
async fn nested_calls_are_answered_while_requests_keep_coming() {
    const CALLERS: usize = 200;
    const ALL_CALLS: usize = 100 * CALLERS;

    let mq = memory().await;
    let (remote, answered) = (mq.remote("t"), Arc::new(AtomicUsize::new(0)));
    let own_topic = remote.clone();
    let handler = move |is_nesting: Request<bool>| {
        let nested = is_nesting.into_payload().then(|| own_topic.invoke::<()>(false));
        async move {
            if let Some(nested) = nested {
                nested.await?;
            }
            Ok(())
        }
    };
    let _server = mq.serve("t").on_invoke(handler).start().await.unwrap();
    let mut callers = JoinSet::new();
    for _ in 0..CALLERS {
        let (remote, answered) = (remote.clone(), answered.clone());
        callers.spawn(async move {
            while answered.fetch_add(1, Relaxed) < ALL_CALLS {
                remote.invoke::<()>(false).await.unwrap();
            }
        });
    }
    while answered.load(Relaxed) < 5 * CALLERS {
        yield_now().await;
    }

    // The server needs budget only to read on after the first.
    for _ in 0..3 {
        remote.invoke::<()>(true).await.unwrap();
    }
    assert!(answered.load(Relaxed) < ALL_CALLS, "they waited for the other calls to end");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_call_times_out_while_its_handler_blocks_a_thread() {
    let mq = memory().await;
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let handler = move |blocks: Request<bool>| {
        if blocks.into_payload() {
            _ = released.lock().unwrap().recv_timeout(Duration::from_secs(20));
        }
        ok(())
    };
    let _server = mq.serve("t").on_invoke(handler).start().await.unwrap();
    let remote = mq.remote("t");
    let call = tokio::spawn(async move {
        // This one opens the inbox.
        remote.invoke::<()>(false).await.unwrap();
        remote.invoke::<()>(true).timeout(Duration::from_millis(50)).await
    });
    // Tokio fires no timer if the blocked thread was the last to look after them. Each new task wakes another thread.
    while !call.is_finished() {
        tokio::spawn(async {}).await.unwrap();
    }
    drop(release);
    assert_eq!(call.await.unwrap().unwrap_err().kind(), ErrorKind::Timeout);
}
