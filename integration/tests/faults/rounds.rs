//! Every kind of fault once, under a light load.

use std::process::Command;

/// `outage` includes what `crash` does, and `silence` is to a client what `freeze` is.
const FAULTS: &str = "outage,cut,silence,killed-member,crash-loop,churn,deleted-queue,memory-alarm";

fn short_round(broker: &str) {
    run(&[broker, "--faults", FAULTS]);
}

/// In a process of its own, whose tasks and descriptors are the round's alone.
fn run(what: &[&str]) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_faults"));
    command.args(what).args(["--seed", "1", "--messages", "1000", "--rate", "200"]);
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
    run(&["--sqlite", "kill,kill-in-write,freeze,freeze-in-write,crash-loop,churn"]);
}
