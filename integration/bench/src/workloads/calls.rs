//! Timing calls, and anymq's own calls and streams. The caller and the server each have a client.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use anymq::{Mq, Request};
use futures::{TryStreamExt, future, stream};

use crate::{
    message::{HEADERS, Payload},
    ours::factory,
    plan::{Backend, Run},
    process::Stopwatch,
    record::Figures,
};

/// Each caller makes its next call when its last has returned. `call` is given a new id each time.
pub async fn time<C, F>(run: &Run, call: C) -> Result<Figures>
where
    C: Fn(u64) -> F + Send + Sync + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (call, ids, mut figures) = (Arc::new(call), Arc::new(AtomicU64::new(1)), Figures::default());
    let callers = |time: Duration| {
        let end = Instant::now() + time;
        future::try_join_all(
            (0..run.shape().in_flight).map(|_| tokio::spawn(caller(call.clone(), ids.clone(), end))),
        )
    };
    // The first call waits for the consumers to join.
    call(0).await?;
    callers(run.duration() / 10).await?.into_iter().try_for_each(|took| took.map(drop))?;

    let watch = Stopwatch::start();
    let took = callers(run.duration()).await?;
    let (wall, cpu) = (watch.wall(), watch.cpu());
    let mut took = took.into_iter().collect::<Result<Vec<_>>>()?.concat();
    took.sort_unstable_by(f32::total_cmp);
    figures.rate("call", took.len() as u64, wall, cpu);
    for percent in [50, 99] {
        figures.set(format!("call_p{percent}_us"), f64::from(took[took.len() * percent / 100]) * 1e6);
    }
    Ok(figures)
}

/// The seconds that each call took.
async fn caller<C, F>(call: Arc<C>, ids: Arc<AtomicU64>, end: Instant) -> Result<Vec<f32>>
where
    C: Fn(u64) -> F,
    F: Future<Output = Result<()>>,
{
    let (mut took, mut now) = (Vec::new(), Instant::now());
    while took.is_empty() || now < end {
        call(ids.fetch_add(1, Relaxed)).await?;
        let began = std::mem::replace(&mut now, Instant::now());
        took.push((now - began).as_secs_f32());
    }
    Ok(took)
}

pub async fn invoke(run: &Run) -> Result<Figures> {
    let (calling, serving) = both_sides(run).await?;
    let echo = |request: Request<String>| future::ok(request.into_payload());
    let _server = serving.serve(&run.topic).on_invoke(echo).start().await?;
    let (remote, payload) = (calling.remote(&run.topic), Arc::new(Payload::new(run.shape().bytes)));
    // openJiuwen's in-memory call has none.
    let headers = if run.backend == Backend::Memory { 0 } else { HEADERS.len() };
    let figures = time(run, move |id| {
        let (mut call, payload) = (remote.invoke::<String>(payload.text(id)), payload.clone());
        for (name, value) in HEADERS.into_iter().take(headers) {
            call = call.header(name, value);
        }
        async move { payload.check(id, call.await?.as_bytes()) }
    });
    let figures = figures.await;
    tokio::try_join!(calling.shutdown().into_future(), serving.shutdown().into_future())?;
    figures
}

pub async fn stream(run: &Run) -> Result<Figures> {
    let (calling, serving) = both_sides(run).await?;
    let (payload, sent) = (Arc::new(Payload::new(run.shape().bytes)), Arc::new(AtomicU64::new(0)));
    let shared = (payload.clone(), sent.clone());
    let chunks_for = move |request: Request<Duration>| {
        let ((payload, sent), end) = (shared.clone(), Instant::now() + request.into_payload());
        let ids = (0..).take_while(move |&id| id == 0 || Instant::now() < end);
        future::ok(stream::iter(ids.map(move |id| {
            sent.store(id + 1, Relaxed);
            Ok(payload.text(id))
        })))
    };
    let _server = serving.serve(&run.topic).on_stream(chunks_for).start().await?;

    let (remote, mut figures) = (calling.remote(&run.topic), Figures::default());
    // The first is to warm up.
    for time in [run.duration() / 10, run.duration()] {
        let (watch, mut read) = (Stopwatch::start(), 0);
        let mut chunks = remote.stream::<String>(time).await?;
        while let Some(chunk) = chunks.try_next().await? {
            payload.check(read, chunk.as_bytes())?;
            read += 1;
        }
        ensure!(read == sent.load(Relaxed), "the stream ended after {read} of {sent:?} chunks");
        figures.rate("chunk", read, watch.wall(), watch.cpu());
    }
    tokio::try_join!(calling.shutdown().into_future(), serving.shutdown().into_future())?;
    Ok(figures)
}

async fn both_sides(run: &Run) -> Result<(Mq, Mq)> {
    let (factory, config) = (factory(), run.backend.toml().parse()?);
    Ok((factory.create(&config).await?, factory.create(&config).await?))
}
