//! Ctrl-C and SIGTERM.

use anymq_integration::cli::Running;

use super::site::{Site, ends, gone, numbers, sorted};

on_every_broker!(
    a_signal_lets_a_running_command_finish_and_leaves_the_rest,
    a_signal_lets_a_running_call_finish,
    a_second_signal_stops_at_once_and_loses_nothing,
);

/// Waits for the file `go`, for a minute at most.
const GATE: &str = "for _ in $(seq 1200); do [ -e go ] && break; sleep 0.05; done; rm go";

/// Opens the gate only once the drain has begun.
async fn drain(site: &Site, running: &mut Running, signal: &str) {
    running.wait_for_stderr("started").await;
    running.signal(signal).await;
    running.wait_for_stderr("finishing").await;
    site.write("go", "");
    ends(running, 0).await;
}

async fn a_signal_lets_a_running_command_finish_and_leaves_the_rest(site: &Site) {
    site.backlog(&numbers(0..5)).await;
    let mut handled = String::new();
    for signal in ["INT", "TERM"] {
        let mut consumer = site.exec("consume t --group a", &format!("echo started >&2; {GATE}; cat")).await;
        drain(site, &mut consumer, signal).await;
        handled += &(consumer.line().await.unwrap() + "\n");
        assert_eq!(consumer.line().await, None);
    }
    handled += &site.ok("consume t --group a --count 3").await;
    assert_eq!(sorted(&handled), sorted(&numbers(0..5)));
}

async fn a_signal_lets_a_running_call_finish(site: &Site) {
    let mut server = site.exec("serve t", &format!("echo started >&2; {GATE}; cat")).await;
    let (reply, ()) = tokio::join!(site.ok("invoke t 42"), drain(site, &mut server, "TERM"));
    assert_eq!(reply, "42\n");
}

async fn a_second_signal_stops_at_once_and_loses_nothing(site: &Site) {
    site.backlog("x\n").await;
    let mut consumer = site.exec("consume t --group a", "sleep 100 & echo $!; wait").await;
    let sleeper = consumer.line().await.unwrap();
    consumer.signal("INT").await;
    consumer.wait_for_stderr("finishing").await;
    consumer.signal("INT").await;
    ends(&mut consumer, 1).await;
    assert!(consumer.stderr().contains("stopped at once"), "{}", consumer.stderr());
    gone(&sleeper).await;
    assert_eq!(site.ok("consume t --group a --count 1").await, "x\n");
}
