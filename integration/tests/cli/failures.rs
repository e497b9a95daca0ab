//! Scheduled retries, crash loops and a process's limits, with real processes that die.

use anymq_integration::cli::Running;
use tokio::process::Command;

use super::site::{Ran, Site, numbers, sorted, stop};

on_every_broker!(
    a_scheduled_retry_outlasts_a_restart_and_reaches_one_group,
    a_message_that_gets_its_consumer_killed_becomes_the_only_dead_letter,
    running_out_of_descriptors_is_not_blamed_on_the_broker,
);

async fn a_scheduled_retry_outlasts_a_restart_and_reaches_one_group(site: &Site) {
    site.ok("declare t b").await;
    site.backlog("mail\n").await;
    let consume = "consume t --group a --retry 6s,1s,1h";
    let script = r#"echo "$(cat) $ANYMQ_ATTEMPT"; false"#;
    let mut first = site.exec(consume, script).await;
    assert_eq!(first.line().await.unwrap(), "mail 1");
    stop(first).await;

    let mut second = site.exec(consume, script).await;
    assert_eq!([second.line().await.unwrap(), second.line().await.unwrap()], ["mail 2", "mail 3"]);
    stop(second).await;
    let waiting = site.json("status t a --json").await["waiting_retries"].take();
    assert!(waiting == 1 || waiting.is_null(), "{waiting}");
    let table = site.ok("status t a").await;
    let retries = table.lines().last().unwrap().split_whitespace().nth(5);
    assert_eq!(retries, Some(if waiting.is_null() { "unknown" } else { "1" }), "{table}");

    site.pipe("publish t lost --to-group missing", "").await.ends(1, "'missing'");
    site.pipe("publish t --lines --key k --to-group a", "for a\n").await.text();
    site.ok("publish t last --key k --to-group b").await;
    assert_eq!(site.ok("consume t --group b --count 2").await, "mail\nlast\n");
    assert_eq!(site.ok("consume t --group a --count 1").await, "for a\n");
}

async fn a_message_that_gets_its_consumer_killed_becomes_the_only_dead_letter(site: &Site) {
    site.backlog(&numbers(0..12)).await;
    // A script that starts just as its consumer is killed gets no input.
    let script = r#"n=$(cat); sleep 0.1; case $n in 5) kill -9 $PPID;; ?*) echo "$n" >> handled;; esac"#;
    let mut crashes = 0;
    loop {
        let mut command = site.anymq("consume t --group a --concurrency 4 --crash-limit 2");
        let mut consumer = Running::spawn(command.args(["--exec", script]));
        let is_over = async {
            while site.json("status t a --json").await["dead_letters"] == 0 {}
            site.expect_counts(0, 1).await;
        };
        tokio::select! {
            status = consumer.wait() => assert_eq!(status.code(), None, "{}", consumer.stderr()),
            () = is_over => break stop(consumer).await,
        }
        crashes += 1;
        assert!(crashes <= 4, "the crash loop does not end");
    }
    // RabbitMQ's backlog leaves out what the last consumer still held.
    site.ok("consume t --group a --idle 2s --exec cat>>handled;echo>>handled").await;
    let letter = site.json("dlq list t a --json").await;
    assert_eq!(letter["payload_text"], "5");
    assert!(letter["error_msg"].as_str().unwrap().contains("killed its process"), "{letter}");
    let handled = std::fs::read_to_string(site.path("handled")).unwrap() + "5\n";
    let mut handled = sorted(&handled);
    handled.dedup();
    assert_eq!(handled, sorted(&numbers(0..12)));
}

/// Each limit makes another step fail, until one is high enough.
async fn running_out_of_descriptors_is_not_blamed_on_the_broker(site: &Site) {
    site.ok("declare t a").await;
    let anymq = site.anymq("");
    let mut refusals = 0;
    // The process has nine before it reaches for any backend, and SQLite needs only three more.
    for limit in (10..).step_by(3) {
        let mut command = Command::new("sh");
        command.current_dir(site.path("")).stdout(std::process::Stdio::piped());
        command.args(["-c", &format!("ulimit -n {limit}; exec \"$0\" consume t --group a --idle 100ms")]);
        command.arg(anymq.as_std().get_program());
        command.env("ANYMQ_TIMEOUTS__CONNECT", "3s").env("ANYMQ_TIMEOUTS__ADMIN", "5s");
        let ran = Ran::of(&mut command, b"").await;
        if ran.stderr.contains("ready") {
            break;
        }
        ran.ends(1, "ulimit -n");
        refusals += 1;
    }
    assert!(refusals > 0);
}
