//! A web service that takes orders and bills them. It serves Prometheus metrics and a readiness route, and drains on
//! SIGTERM or Ctrl-C.
//!
//! ```sh
//! cargo run -p anymq --example service [mq.toml] [address]
//! curl -d '{"id": "A1025", "cents": 14080}' 127.0.0.1:8000/orders
//! curl 127.0.0.1:8000/health 127.0.0.1:8000/metrics
//! ```

use std::{error::Error, io, time::Duration};

use anymq::{Bytes, Delivery, HandlerResult, MessageQueueConfig, MessageQueueFactory, Mq, QueueMessage};
use axum::{
    Router,
    extract::State,
    http::StatusCode,
    routing::{get, post},
};
use futures::FutureExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use serde::Deserialize;
use tokio::net::TcpListener;

const DEFAULT_CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../config-examples/memory.toml");
const TOPIC: &str = "order.created";

#[derive(Deserialize)]
struct Order {
    id: String,
    cents: u64,
}

async fn take_order(State(mq): State<Mq>, body: Bytes) -> (StatusCode, String) {
    let message = QueueMessage::new(body).with_content_type("application/json");
    let order: Order = match message.decode_json() {
        Ok(order) => order,
        Err(error) => return (StatusCode::BAD_REQUEST, format!("{error}\n")),
    };
    match mq.publish(TOPIC, message.with_key(order.id)).await {
        Ok(receipt) => (StatusCode::ACCEPTED, format!("{}\n", receipt.message_id())),
        Err(error) if error.is_temporary() => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
        Err(error) => (StatusCode::BAD_REQUEST, format!("{error}\n")),
    }
}

async fn bill(order: Order, _: Delivery) -> HandlerResult {
    println!("billing {:?}", order.id);
    // Stands in for a payment provider.
    tokio::time::sleep(Duration::from_millis(500)).await;
    println!("billed {:?}: {} cents", order.id, order.cents);
    Ok(())
}

async fn health(State(mq): State<Mq>) -> (StatusCode, String) {
    match mq.health().await {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
    }
}

/// Listens from now on, and ends at SIGTERM or Ctrl-C.
#[cfg(unix)]
fn told_to_stop() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn told_to_stop() -> io::Result<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let config = MessageQueueConfig::load(arguments.next().as_deref().unwrap_or(DEFAULT_CONFIG))?;
    let listener = TcpListener::bind(arguments.next().as_deref().unwrap_or("127.0.0.1:8000")).await?;

    // The recorder comes first: an `Mq` that is created without one records nothing.
    let prometheus =
        PrometheusBuilder::new().set_buckets(&[0.001, 0.01, 0.1, 1.0, 10.0])?.install_recorder()?;
    let upkeep = prometheus.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });

    let mq = MessageQueueFactory::new().create(&config).await?;
    let _billing = mq.subscribe(TOPIC, "billing").ordered(true).concurrency(16).start_json(bill).await?;
    let routes = Router::new()
        .route("/orders", post(take_order))
        .route("/health", get(health))
        .route("/metrics", get(async move || prometheus.render()))
        .with_state(mq.clone());

    let stop = told_to_stop()?.shared();
    eprintln!("ready on {}", listener.local_addr()?);
    // Requests end first, since they publish. Then running handlers finish, and the rest goes back to the group.
    tokio::select! {
        served = axum::serve(listener, routes).with_graceful_shutdown(stop.clone()) => served?,
        () = stop.then(|()| tokio::time::sleep(Duration::from_secs(5))) => eprintln!("gave up on slow requests"),
    }
    Ok(mq.shutdown().await?)
}
