//! The examples, unchanged, on every backend.

use std::process::Stdio;

use anymq_integration::{Broker, cli::Running};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::Command,
};

use super::support::{connect, file_with, isolated, on_each_broker};

const REPORT: &str = "\
order A1025  paid       140.80
order A1026  paid       455.00
order A1027  cancelled   75.00
order A1028  open       354.00
order A1029  paid       196.00
stock cable                 14
stock dock                   1
stock keyboard               5
stock monitor                2
stock mouse                 13
";

/// `cargo test --workspace` builds the examples beside the tests.
pub(super) fn example(name: &str) -> Command {
    let path = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(path.exists(), "{} is missing; run `cargo build --workspace --examples`", path.display());
    let mut command = Command::new(path);
    command.env_remove("ANYMQ_BACKEND").stdout(Stdio::piped());
    command
}

async fn check_orders(mut command: Command, backend: &str) {
    let output = command.output().await.unwrap();
    let (stdout, stderr) =
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert_eq!(
        (&*stdout, stderr, output.status.code()),
        (REPORT, format!("12 events on {backend}\n"), Some(0))
    );
}

#[tokio::test]
async fn orders_runs_on_memory_by_default() {
    check_orders(example("orders"), "memory").await;
}

#[tokio::test]
async fn outbox_bills_once() {
    let output = example("outbox").output().await.unwrap();
    assert_eq!((&*output.stdout, output.status.code()), (&b"2 deliveries, 1 invoice\n"[..], Some(0)));
}

on_each_broker!(orders_gives_the_same_report);
async fn orders_gives_the_same_report(broker: Broker) {
    let (config, mut command) = (file_with(&isolated(&broker.toml())), example("orders"));
    command.arg(config.path());
    check_orders(command, broker.name()).await;
}

/// Reads the start of the story, and presses Ctrl-C.
async fn listen_then_interrupt(command: &mut Command) -> Running {
    let (writer, mut reader) = tokio::net::unix::pipe::pipe().unwrap();
    let mut caller = Running::ready(command.stdout(writer.into_blocking_fd().unwrap())).await;
    let mut start = [0; 25];
    tokio::time::timeout(std::time::Duration::from_secs(120), reader.read_exact(&mut start))
        .await
        .unwrap()
        .unwrap();
    assert_eq!(&start, b"Once there was a message ");
    caller.signal("INT").await;
    assert!(caller.wait().await.success(), "{}", caller.stderr());
    caller
}

#[tokio::test]
async fn the_agent_stops_at_ctrl_c_on_memory() {
    assert!(listen_then_interrupt(&mut example("agent")).await.stderr().contains("agent: stopped after"));
}

on_each_broker!(the_agent_stops_when_its_caller_gets_ctrl_c);
async fn the_agent_stops_when_its_caller_gets_ctrl_c(broker: Broker) {
    let config = file_with(&isolated(&broker.toml()));
    let mut agent = Running::ready(example("agent").arg(config.path()).arg("serve")).await;
    listen_then_interrupt(example("agent").arg(config.path()).arg("ask")).await;
    agent.wait_for_stderr("agent: stopped after").await;
    // Left alone, the agent would go on for a minute, which is 750 tokens.
    let tokens: u32 = agent.stderr().split_whitespace().rev().nth(1).unwrap().parse().unwrap();
    assert!(tokens < 600, "{}", agent.stderr());
    agent.signal("INT").await;
    assert!(agent.wait().await.success(), "{}", agent.stderr());
}

async fn http(address: &str, request: &str, body: &str) -> String {
    let (mut socket, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
    let request = format!(
        "{request} HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes()).await.unwrap();
    socket.read_to_string(&mut response).await.unwrap();
    response
}

on_each_broker!(the_service_reports_on_itself_and_drains_on_sigterm);
async fn the_service_reports_on_itself_and_drains_on_sigterm(broker: Broker) {
    let toml = isolated(&broker.toml());
    let config = file_with(&toml);
    let mut service = Running::ready(example("service").arg(config.path()).arg("127.0.0.1:0")).await;
    let address = service.stderr().split_whitespace().last().unwrap().to_owned();
    anymq_testkit::eventually("good health", async || {
        http(&address, "GET /health", "").await.ends_with("ok\n")
    })
    .await;
    assert!(http(&address, "POST /orders", "{}").await.starts_with("HTTP/1.0 400"));
    assert!(http(&address, "POST /orders", r#"{"id": "A1", "cents": 5}"#).await.starts_with("HTTP/1.0 202"));
    let page = http(&address, "GET /metrics", "").await;
    let published =
        |line: &str| line.starts_with("anymq_published_total") && line.ends_with("outcome=\"ok\"} 1");
    assert!(page.lines().any(published), "{page}");

    assert_eq!(service.line().await.unwrap(), r#"billing "A1""#);
    service.signal("TERM").await;
    assert_eq!(service.line().await.unwrap(), r#"billed "A1": 5 cents"#);
    assert!(service.wait().await.success(), "{}", service.stderr());
    let mq = connect(&toml).await;
    assert_eq!(mq.status("order.created", "billing").await.unwrap().backlog(), 0);
    mq.shutdown().await.unwrap();
}

#[tokio::test]
async fn the_shop_needs_no_server() {
    run_the_shop("backend = 'sqlite'").await;
}

on_each_broker!(the_shop_bills_mails_streams_and_stops);
async fn the_shop_bills_mails_streams_and_stops(broker: Broker) {
    run_the_shop(&isolated(&broker.toml())).await;
}

async fn run_the_shop(toml: &str) {
    let (config, folder) = (file_with(toml), tempfile::tempdir().unwrap());
    let mut shop =
        Running::ready(example("shop").arg(config.path()).arg("127.0.0.1:0").current_dir(&folder)).await;
    let address = shop.stderr().split_whitespace().last().unwrap().to_owned();
    let order = r#"{"id": "A1", "email": "a@busy.example", "cents": 5}"#;
    assert!(http(&address, "POST /orders", order).await.starts_with("HTTP/1.0 202"));
    assert!(http(&address, "POST /orders", order).await.starts_with("HTTP/1.0 409"));
    assert_eq!(shop.line().await.unwrap(), r#"mailed "a@busy.example" on attempt 2"#);

    let event = "\r\n\r\ndata: {\"number\":1,\"order\":\"A1\",\"cents\":5}\n\n";
    for (request, end) in [("GET /invoices", event), ("GET /health", "ok\n")] {
        anymq_testkit::eventually(request, async || http(&address, request, "").await.ends_with(end)).await;
    }
    shop.signal("TERM").await;
    assert!(shop.wait().await.success(), "{}", shop.stderr());
}
