//! An order service. Two groups consume order events: billing asks a pricing service what each item costs, and the
//! warehouse counts what was ordered. At the end a report is streamed back.
//!
//! `cargo run -p anymq --example orders [mq.toml] [events.jsonl]`

use std::{
    collections::{BTreeMap, HashSet},
    error::Error,
    process::ExitCode,
    time::Duration,
};

use anymq::{
    HandlerError, HandlerResult, MessageQueueConfig, MessageQueueFactory, Mq, MqRemoteClient, QueueMessage,
    Request,
};
use futures::{TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

const DEFAULT_CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../config-examples/memory.toml");
const DEFAULT_EVENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/orders.jsonl");

#[derive(Serialize, Deserialize)]
struct Event {
    event_id: String,
    order: String,
    #[serde(flatten)]
    change: Change,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Change {
    ItemAdded(Item),
    Paid,
    Cancelled,
}

#[derive(Serialize, Deserialize)]
struct Item {
    sku: String,
    quantity: u32,
}

/// Stands in for the service's database. Delivery is at least once, so each group records the events it has applied.
#[derive(Default)]
struct Books {
    billed: HashSet<String>,
    invoices: BTreeMap<String, (&'static str, u64)>,
    counted: HashSet<String>,
    demand: BTreeMap<String, u64>,
}

type Database = watch::Sender<Books>;

/// The price of an item in cents, with a tenth off for ten or more.
async fn price(request: Request<Item>) -> HandlerResult<u64> {
    let Item { sku, quantity } = request.payload();
    let each = match sku.as_str() {
        "cable" => 850,
        "dock" => 12_900,
        "keyboard" => 4_900,
        "monitor" => 21_900,
        "mouse" => 2_500,
        _ => return Err(HandlerError::new(format!("{sku:?} is not in the catalogue")).with_code(404)),
    };
    let cents = each * u64::from(*quantity);
    Ok(if *quantity >= 10 { cents * 9 / 10 } else { cents })
}

async fn bill(event: Event, pricing: MqRemoteClient, database: Database) -> HandlerResult {
    let (status, cents) = match &event.change {
        Change::ItemAdded(item) => ("open", pricing.invoke(item).await?),
        Change::Paid => ("paid", 0),
        Change::Cancelled => ("cancelled", 0),
    };
    database.send_modify(|books| {
        if books.billed.insert(event.event_id) {
            let invoice = books.invoices.entry(event.order).or_default();
            *invoice = (status, invoice.1 + cents);
        }
    });
    Ok(())
}

async fn count(event: Event, database: Database) -> HandlerResult {
    database.send_modify(|books| {
        if let (true, Change::ItemAdded(item)) = (books.counted.insert(event.event_id), event.change) {
            *books.demand.entry(item.sku).or_default() += u64::from(item.quantity);
        }
    });
    Ok(())
}

fn report(books: &Books) -> Vec<String> {
    let invoice = |(order, (status, cents)): (&String, &(&str, u64))| {
        format!("order {order}  {status:<9} {:>4}.{:02}", cents / 100, cents % 100)
    };
    let demand = books.demand.iter().map(|(sku, quantity)| format!("stock {sku:<16} {quantity:>7}"));
    books.invoices.iter().map(invoice).chain(demand).collect()
}

fn read_events(path: &str) -> Result<Vec<Event>, Box<dyn Error>> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    let events = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter();
    Ok(events.collect::<Result<_, _>>().map_err(|error| format!("{path}: {error}"))?)
}

async fn run(mq: &Mq, events: Vec<Event>) -> Result<(), Box<dyn Error>> {
    let database = Database::default();

    let _pricing = mq.serve("pricing.quote").on_invoke(price).start().await?;
    let books = database.clone();
    let lines = move |_: Request<()>| {
        std::future::ready(Ok(stream::iter(report(&books.borrow()).into_iter().map(Ok))))
    };
    let _reports = mq.serve("order.report").on_stream(lines).start().await?;

    // An order's events must be billed in the order they happened. Different orders go side by side.
    let (pricing, books) = (mq.remote("pricing.quote"), database.clone());
    let billing = mq.subscribe("order.events", "billing").ordered(true).concurrency(16);
    let _billing = billing.start_json(move |event, _| bill(event, pricing.clone(), books.clone())).await?;
    let books = database.clone();
    let _warehouse = mq
        .subscribe("order.events", "warehouse")
        .start_json(move |event, _| count(event, books.clone()))
        .await?;

    let message = |event: &Event| {
        Ok(QueueMessage::json(event)?.with_message_id(&event.event_id).with_key(&event.order))
    };
    let messages = events.iter().map(message).collect::<anymq::Result<Vec<_>>>()?;
    mq.publish_all("order.events", messages).await.into_result()?;

    let applied = |books: &Books| {
        events
            .iter()
            .all(|Event { event_id: id, .. }| books.billed.contains(id) && books.counted.contains(id))
    };
    let mut changes = database.subscribe();
    let waited =
        tokio::time::timeout(Duration::from_secs(60), async { changes.wait_for(applied).await.map(drop) })
            .await;
    waited.map_err(|_| "some events were not applied; see `anymq dlq list order.events billing`")??;

    let mut lines = mq.remote("order.report").stream::<String>(()).await?;
    while let Some(line) = lines.try_next().await? {
        println!("{line}");
    }
    Ok(())
}

async fn start() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let config = MessageQueueConfig::load(arguments.next().as_deref().unwrap_or(DEFAULT_CONFIG))?;
    let events = read_events(arguments.next().as_deref().unwrap_or(DEFAULT_EVENTS))?;
    let mq = MessageQueueFactory::new().create(&config).await?;
    eprintln!("{} events on {}", events.len(), config.backend());
    let outcome = run(&mq, events).await;
    mq.shutdown().await?;
    outcome
}

#[tokio::main]
async fn main() -> ExitCode {
    start().await.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
