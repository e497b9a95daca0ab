//! Loans between members and servers that stop, and servers that are crowded by streams. The clock is paused.

use std::{future::pending, time::Duration};

use anymq::{Delivery, HandlerError, HandlerResult, Request, RetryPolicy, Serve};
use futures::{future::join_all, stream};
use tokio::time::{Instant, sleep};

use crate::{notes::Notes, scripted::Scripted};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

fn sleeping(serve: Serve) -> Serve {
    serve.on_invoke(async |request: Request<u32>| {
        sleep(*request.payload() * SECOND).await;
        Ok(())
    })
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_lent_to_a_server_which_has_just_stopped_still_runs() {
    let broker = Scripted::default();
    let mq = broker.connect_directly().await;
    let _busy = sleeping(mq.serve("t")).concurrency(1).start().await.unwrap();
    let call = |seconds: u32| tokio::spawn(mq.remote("t").invoke::<()>(seconds).timeout(HOUR).into_future());
    let long = call(14);
    sleep(SECOND).await;
    let idle = sleeping(broker.connect_directly().await.serve("t")).start().await.unwrap();
    // These make the first server say that it is busy, and the second keep offering.
    join_all((0..4).map(|_| call(0))).await.into_iter().for_each(|outcome| outcome.unwrap().unwrap());
    idle.close().await.unwrap();
    let late = join_all((0..5).map(|_| call(0)).chain([long])).await;
    late.into_iter().for_each(|outcome| outcome.unwrap().unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_lender_that_stops_recalls_what_waits_in_backoff_at_its_borrower() {
    let broker = Scripted::default();
    let mq = broker.connect_directly().await;
    let slow = async |_| {
        sleep(10 * SECOND).await;
        Ok(())
    };
    let lender = mq.subscribe("t", "g").prefetch(2).start(slow).await.unwrap();
    mq.publish_all("t", ["slow", "failing"]).await.into_result().unwrap();
    let attempts = Notes::new();
    let note = attempts.clone();
    let failing = move |delivery: Delivery| {
        note.push(delivery.attempt());
        std::future::ready(Err(HandlerError::new("no")))
    };
    let patient = RetryPolicy::attempts(2).backoff(HOUR);
    let borrower =
        broker.connect_directly().await.subscribe("t", "g").retry(patient).start(failing).await.unwrap();
    attempts.at_least(1).await;
    sleep(10 * SECOND).await;

    let began = Instant::now();
    lender.close().await.unwrap();
    assert!(began.elapsed() < 3 * SECOND, "{:?}", began.elapsed());
    sleep(2 * HOUR).await;
    assert_eq!((attempts.now(), borrower.stats().dead_lettered()), (vec![1, 1, 2], 1));
}

#[tokio::test(start_paused = true)]
async fn neither_large_nor_many_streams_keep_a_plain_call_out() {
    for (streams, bytes, concurrency, idempotent) in
        [(45, 800_000, 256, false), (45, 800_000, 2, false), (600, 1, 2, true)]
    {
        let mq = Scripted::default().connect_directly().await;
        let endless = async |_: Request<String>| Ok(stream::once(pending::<HandlerResult<()>>()));
        let server =
            sleeping(mq.serve("t")).on_stream(endless).concurrency(concurrency).idempotent(idempotent);
        let _server = server.start().await.unwrap();
        let open = |_| mq.remote("t").stream::<()>("x".repeat(bytes)).timeout(HOUR).into_future();
        let _streams = join_all((0..streams).map(open)).await;
        mq.remote("t").invoke::<()>(0).await.unwrap();
    }
}
