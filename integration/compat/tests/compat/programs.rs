//! The released programs, built against today's library and run on the memory backend.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use nix::sys::signal::Signal;

use crate::{
    process::Process,
    site::{Site, built, released},
};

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

fn spawn(site: &Site, program: &str, arguments: &[&str]) -> Process {
    site.write("mq.toml", "backend = 'memory'");
    let mut command = site.command(built("released-program"));
    Process::spawn(command.env("RELEASED_PROGRAM", program).args(arguments))
}

fn http(address: &str, request: &str, body: &str) -> String {
    let mut socket = TcpStream::connect(address).unwrap();
    let request = format!("{request} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    socket.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn the_readme_program_gets_its_reply() {
    let site = Site::new();
    let stdout = spawn(&site, "readme", &[]).ends_with(0);
    // The program does not wait for its subscriber, so the shutdown may come first.
    assert_eq!(stdout.replacen("billing A1025\n", "", 1), "HI\n");
}

#[test]
fn orders_prints_its_report() {
    let site = Site::new();
    let events = released("programs/orders.jsonl");
    assert_eq!(spawn(&site, "orders", &["mq.toml", events.to_str().unwrap()]).ends_with(0), REPORT);
}

#[test]
fn the_agent_streams_until_ctrl_c() {
    let site = Site::new();
    let mut agent = spawn(&site, "agent", &["mq.toml"]);
    agent.wait_until("tell its story", |agent| agent.stdout().starts_with("Once there was a message "));
    agent.signal(Signal::SIGINT);
    agent.ends_with(0);
    assert!(agent.stderr().contains("agent: stopped after"), "{}", agent.stderr());
}

#[test]
fn the_service_bills_an_order_and_drains_on_sigterm() {
    let site = Site::new();
    let mut service = spawn(&site, "service", &["mq.toml", "127.0.0.1:0"]).ready();
    let address = service.stderr().split_whitespace().last().unwrap().to_owned();
    assert!(http(&address, "GET /health", "").ends_with("ok\n"));
    assert!(http(&address, "POST /orders", r#"{"id": "A1", "cents": 5}"#).starts_with("HTTP/1.0 202"));
    let metrics = http(&address, "GET /metrics", "");
    assert!(metrics.contains("anymq_published_total"), "{metrics}");
    service.wait_until("bill", |service| service.stdout().starts_with("billing"));
    assert_eq!(service.stop(), "billing \"A1\"\nbilled \"A1\": 5 cents\n");
}
