//! Every kind of fault once, under a light load.

use std::process::Command;

/// `outage` includes what `crash` does, and `silence` is to a client what `freeze` is.
const FAULTS: &str = "outage,cut,silence,killed-member,crash-loop,churn,deleted-queue,memory-alarm";

/// In a process of its own, whose tasks and descriptors are the round's alone.
fn short_round(broker: &str) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_faults"));
    command.args([broker, "--seed", "1", "--faults", FAULTS, "--messages", "1000", "--rate", "200"]);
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
