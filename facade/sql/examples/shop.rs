//! A small shop. It saves an order and announces it in one transaction, bills it once, mails its customer with retries that
//! outlast a restart, and streams the invoices as server-sent events. It needs no server: by default the broker is a SQLite
//! file too.
//!
//! ```sh
//! cargo run -p anymq-sql --features sqlite --example shop [mq.toml] [address]
//! curl --json '{"id": "A1025", "email": "orders@busy.example", "cents": 1999}' 127.0.0.1:8000/orders
//! curl 127.0.0.1:8000/invoices 127.0.0.1:8000/health
//! ```

use std::{error::Error, sync::Arc, time::Duration};

use anymq::{
    HandlerError, HandlerResult, MessageQueueConfig, MessageQueueFactory, Mq, Request, RetryPolicy, Typed,
    TypedTopic,
};
use anymq_sql::{Dedup, Outbox, Relay, Store};
use axum::{
    Json, Router,
    extract::State,
    http::StatusCode,
    response::sse::{Event, Sse},
    routing::{get, post},
};
use futures::{FutureExt, Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use sqlx::{
    Sqlite, SqlitePool, Transaction,
    sqlite::{SqliteConnectOptions, SqliteJournalMode},
};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::sleep,
};

const DEFAULT_CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../config-examples/sqlite.toml");
const TABLES: &str = "CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS invoices (number INTEGER PRIMARY KEY, order_id TEXT, cents INTEGER)";

#[derive(Serialize, Deserialize)]
struct Order {
    id: String,
    email: String,
    cents: u32,
}

#[derive(Serialize, Deserialize)]
struct Invoice {
    number: i64,
    order: String,
    cents: u32,
}

// The workers. Each could be a process of its own.

/// `Dedup` records the message's id in the same transaction, so a repeat makes no second invoice.
async fn bill(tx: &mut Transaction<'_, Sqlite>, order: Typed<Order>) -> HandlerResult {
    let insert = sqlx::query("INSERT INTO invoices (order_id, cents) VALUES (?, ?)");
    insert.bind(&order.id).bind(order.cents).execute(&mut **tx).await?;
    Ok(())
}

/// It prints in place of sending. The mail server of `busy.example` refuses each first try.
async fn mail(order: Typed<Order>) -> HandlerResult {
    let attempt = order.delivery().attempt();
    let (_, domain) =
        order.email.split_once('@').ok_or_else(|| HandlerError::permanent("the address has no domain"))?;
    if domain == "busy.example" && attempt == 1 {
        return Err("the mail server is busy".into());
    }
    println!("mailed {:?} on attempt {attempt}", order.email);
    Ok(())
}

/// Reads each row only when the caller is ready for it.
async fn list_invoices(
    pool: SqlitePool,
    _: Request<()>,
) -> HandlerResult<impl Stream<Item = HandlerResult<Invoice>>> {
    Ok(stream::try_unfold((pool, 0), async |(pool, last)| {
        let next = "SELECT number, order_id, cents FROM invoices WHERE number > ? ORDER BY number LIMIT 1";
        let row = sqlx::query_as(next).bind(last).fetch_optional(&pool).await?;
        Ok(row.map(|(number, order, cents)| (Invoice { number, order, cents }, (pool, number))))
    }))
}

// The web service.

struct Shop {
    mq: Mq,
    orders: TypedTopic<Order>,
    outbox: Outbox,
    relay: Relay,
    pool: SqlitePool,
}

struct Refusal(StatusCode, String);

impl From<anymq::Error> for Refusal {
    fn from(error: anymq::Error) -> Self {
        let status =
            if error.is_temporary() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::BAD_REQUEST };
        Self(status, error.to_string())
    }
}

impl From<sqlx::Error> for Refusal {
    fn from(error: sqlx::Error) -> Self {
        match error.as_database_error() {
            Some(error) if error.is_unique_violation() => {
                Self(StatusCode::CONFLICT, "that order exists".into())
            }
            _ => Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
        }
    }
}

impl axum::response::IntoResponse for Refusal {
    fn into_response(self) -> axum::response::Response {
        (self.0, self.1 + "\n").into_response()
    }
}

/// It needs no broker, so orders are taken during an outage too.
async fn take_order(State(shop): State<Arc<Shop>>, Json(order): Json<Order>) -> Result<StatusCode, Refusal> {
    let message = shop.orders.encode(&order)?.with_key(&order.id);
    let mut tx = shop.pool.begin().await?;
    sqlx::query("INSERT INTO orders VALUES (?)").bind(&order.id).execute(&mut *tx).await?;
    shop.outbox.publish(&mut tx, shop.orders.name(), message).await?;
    tx.commit().await?;
    Ok(StatusCode::ACCEPTED)
}

/// A client that goes away drops the stream, which cancels `list_invoices`.
async fn invoices(
    State(shop): State<Arc<Shop>>,
) -> Result<Sse<impl Stream<Item = Result<Event, axum::Error>>>, Refusal> {
    let invoices = shop.mq.remote("invoice.list").stream::<Invoice>(()).await?;
    Ok(Sse::new(invoices.map(|invoice| match invoice {
        Ok(invoice) => Event::default().json_data(invoice),
        Err(error) => Event::default().event("error").json_data(error.message()),
    })))
}

async fn health(State(shop): State<Arc<Shop>>) -> Result<&'static str, Refusal> {
    match shop.mq.health().await.and(shop.relay.health()) {
        Ok(()) => Ok("ok\n"),
        Err(error) => Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, error.to_string())),
    }
}

/// Serves until SIGTERM or Ctrl-C, and then gives running requests 5 s to end.
async fn serve(listener: TcpListener, shop: Arc<Shop>) -> std::io::Result<()> {
    let routes = Router::new()
        .route("/orders", post(take_order))
        .route("/invoices", get(invoices))
        .route("/health", get(health))
        .with_state(shop);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop =
        async move { _ = futures::future::select(terminate.recv().boxed(), interrupt.recv().boxed()).await };
    let stop = stop.shared();
    eprintln!("ready on {}", listener.local_addr()?);
    tokio::select! {
        served = axum::serve(listener, routes).with_graceful_shutdown(stop.clone()) => served,
        () = stop.then(|()| sleep(Duration::from_secs(5))) => Ok(()),
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let config = MessageQueueConfig::load(arguments.next().as_deref().unwrap_or(DEFAULT_CONFIG))?;
    let listener = TcpListener::bind(arguments.next().as_deref().unwrap_or("127.0.0.1:8000")).await?;

    let file = SqliteConnectOptions::new().filename("shop.db").create_if_missing(true);
    let pool = SqlitePool::connect_with(file.journal_mode(SqliteJournalMode::Wal)).await?;
    sqlx::raw_sql(TABLES).execute(&pool).await?;
    Store::new(pool.clone()).init().await?;

    let mq = MessageQueueFactory::new().create(&config).await?;
    let orders = mq.topic("order.created")?.json::<Order>();
    let _billing = orders.subscribe("billing").start(Dedup::new(pool.clone()).typed_handler(bill)).await?;
    let waits = [2, 60, 3600].map(Duration::from_secs);
    let _email =
        orders.subscribe("email").concurrency(8).retry(RetryPolicy::schedule(waits)).start(mail).await?;
    let _invoices = mq.serve("invoice.list").state(pool.clone()).on_stream(list_invoices).start().await?;

    // The groups exist by now, so they get the rows that an earlier run has left.
    let outbox = Outbox::new(&mq);
    let relay = outbox.relay(pool.clone()).start().await?;
    let shop = Arc::new(Shop { mq: mq.clone(), orders, outbox, relay, pool: pool.clone() });
    serve(listener, shop.clone()).await?;

    // Each part stops before the one that it needs. Rows that are not relayed yet wait for the next run.
    if let Some(shop) = Arc::into_inner(shop) {
        shop.relay.close().await?;
    }
    mq.shutdown().await?;
    pool.close().await;
    Ok(())
}
