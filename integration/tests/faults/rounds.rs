//! Every kind of fault once, under a light load.

use std::process::Command;

/// `outage` includes what `crash` does, and `silence` is to a client what `freeze` is.
const FAULTS: &str = "outage,cut,silence,killed-member,crash-loop,churn,deleted-queue,memory-alarm";

fn short_round(broker: &str) {
    run(&[broker, "--faults", FAULTS, "--rate", "200"]);
}

/// In a process of its own, whose tasks and descriptors are the round's alone.
fn run(what: &[&str]) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_faults"));
    command.args(what).args(["--seed", "1", "--messages", "1000"]);
    let output = command.env("RUST_LOG", "anymq=warn").output().unwrap();
    println!("{}", String::from_utf8_lossy(&output.stdout));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn pulsar_loses_and_leaks_nothing_through_every_fault() {
    short_round("pulsar");
}

#[test]
fn amqp_loses_and_leaks_nothing_through_every_fault() {
    short_round("amqp");
}

#[test]
fn rocketmq_loses_and_leaks_nothing_through_every_fault() {
    short_round("rocketmq");
}

#[test]
fn kafka_loses_and_leaks_nothing_through_every_fault() {
    short_round("kafka");
}

#[test]
fn sqlite_loses_nothing_through_every_fault() {
    run(&["--sqlite", "kill,kill-in-write,freeze,freeze-in-write,crash-loop,churn", "--rate", "200"]);
}

const PARTS: &str = "producer,relay,frozen-relay,consumer,broker,database";

#[test]
fn transfers_on_postgres_and_kafka_take_effect_once_through_every_kill() {
    run(&["kafka", "--transfers", PARTS, "--rate", "100"]);
}

#[test]
fn transfers_on_mysql_and_amqp_take_effect_once_through_every_kill() {
    run(&["amqp", "--transfers", PARTS, "--rate", "100", "--database", "mysql"]);
}
