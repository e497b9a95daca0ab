//! `check`, `bench`, `declare`, `status`, `prune` and `migrate`.

use std::collections::BTreeSet;

use anymq_integration::{Broker, cli::Running};
use serde_json::{Value, json};

use super::site::{Ran, Site, ends, numbers, sorted, stop};

on_every_broker!(
    check_bench_and_prune_report_on_the_broker,
    a_group_keeps_the_settings_it_was_declared_with,
    watching_a_status_follows_the_backlog,
    migrate_moves_the_backlog_and_the_dead_letters,
    migrate_all_moves_each_group,
    migrate_follows_until_a_signal,
    migrate_all_follows_every_group,
    a_killed_migration_loses_nothing_and_a_group_with_members_is_refused,
);

async fn check_bench_and_prune_report_on_the_broker(site: &Site) {
    let checked = site.pipe("check --json", "").await;
    assert_eq!(checked.stderr, "", "a healthy broker gives no warning");
    let report: Value = serde_json::from_str(&checked.text()).unwrap();
    assert_eq!(report["backend"], site.backend);
    assert_eq!(report["features"]["durability"], "native");
    let figures = site.json("bench --duration 50ms --json").await;
    for key in ["publish_per_s", "consume_per_s", "call_p50_us", "call_p99_us", "calls_per_s", "chunks_per_s"]
    {
        assert!(figures[key].as_u64() > Some(0), "{figures}");
    }
    assert_eq!(site.json("prune --dry-run --json").await, json!({ "inboxes": [], "dry_run": true }));
}

async fn a_group_keeps_the_settings_it_was_declared_with(site: &Site) {
    site.pipe("status t a", "").await.ends(1, "'a'");
    site.ok("declare t a --ordered").await;
    site.ok("declare t a --ordered").await;
    site.pipe("declare t a", "").await.ends(1, "ordered");
    site.pipe("consume t --group a", "").await.ends(1, "ordered");
}

async fn watching_a_status_follows_the_backlog(site: &Site) {
    site.ok("declare t a").await;
    let mut watcher = Running::spawn(&mut site.anymq("status t a --watch --interval 50ms"));
    assert!(watcher.line().await.unwrap().ends_with("BACKLOG  DEAD LETTERS  RETRIES  UNACKED  MEMBERS"));
    let mut counts = async || {
        watcher.line().await.unwrap().split_whitespace().skip(1).take(5).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(counts().await, "t a 0 0 0");
    site.pipe("publish t --lines", numbers(0..3)).await.text();
    let mut lines = 0;
    while counts().await != "t a 3 0 0" {
        lines += 1;
        assert!(lines < 1000, "the backlog never showed");
    }
    stop(watcher).await;
}

/// The next of the four brokers, or else the first, as the site's `target.toml`.
fn target_of(site: &Site) -> Site {
    let after = Broker::ALL.into_iter().skip_while(|broker| broker.name() != site.backend).nth(1);
    let target = Site::new(after.unwrap_or(Broker::ALL[0]));
    std::fs::copy(target.path("mq.toml"), site.path("target.toml")).unwrap();
    target
}

async fn migrate_moves_the_backlog_and_the_dead_letters(site: &Site) {
    let target = target_of(site);
    site.ok("declare t a --ordered").await;
    site.pipe("publish t --lines --key k", numbers(0..500)).await.text();
    site.ok("consume t --group a --ordered --count 2 --exec false --attempts 1").await;
    site.pipe("migrate t a --to mq.toml", "").await.ends(2, "the same broker");

    // The variable is meant for the source alone.
    let mut migrate = site.anymq("migrate t a --to target.toml --json");
    let report = Ran::of(migrate.env("ANYMQ_BACKEND", site.backend), b"").await.text();
    let expected = json!({
        "moved": { "messages": 498, "dead_letters": 2 },
        "source": { "backend": site.backend, "backlog": 0, "dead_letters": 0, "waiting_retries": 0 },
        "target": { "backend": target.backend, "backlog": 498, "dead_letters": 2, "waiting_retries": 0 },
    });
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap(), expected);
    assert!(target.ok("consume t --group a --ordered --count 498").await == numbers(2..500));
    target.remove().await;
}

async fn migrate_all_moves_each_group(site: &Site) {
    site.add_admin_url();
    let target = target_of(site);
    site.ok("declare t b").await;
    site.backlog("one\n").await;
    let moved =
        |group| json!({ "topic": "t", "group": group, "moved": { "messages": 1, "dead_letters": 0 } });
    assert_eq!(site.json_lines("migrate --all --to target.toml --json").await, [moved("a"), moved("b")]);
    assert_eq!(target.ok("consume t --group b --count 1").await, "one\n");
    site.expect_counts(0, 0).await;
    target.remove().await;
}

async fn migrate_follows_until_a_signal(site: &Site) {
    let target = target_of(site);
    site.backlog("early\n").await;
    let mut consumer = Running::ready(&mut target.anymq("consume t --group a")).await;
    let mut migration = Running::spawn(&mut site.anymq("migrate t a --to target.toml --follow"));
    assert_eq!(consumer.line().await.unwrap(), "early");
    site.ok("publish t late").await;
    assert_eq!(consumer.line().await.unwrap(), "late");
    migration.signal("INT").await;
    ends(&mut migration, 0).await;
    assert_eq!(migration.line().await.unwrap(), "moved 2 messages and 0 dead letters");
    site.expect_counts(0, 0).await;
    stop(consumer).await;
    target.remove().await;
}

async fn migrate_all_follows_every_group(site: &Site) {
    let target = target_of(site);
    site.add_admin_url();
    site.ok("declare t b").await;
    site.backlog("early\n").await;
    let mut first = Running::ready(&mut target.anymq("consume t --group a")).await;
    let mut second = Running::ready(&mut target.anymq("consume t --group b")).await;
    let mut migration = Running::spawn(&mut site.anymq("migrate --all --to target.toml --follow"));
    assert_eq!([first.line().await.unwrap(), second.line().await.unwrap()], ["early"; 2]);
    site.ok("publish t late").await;
    assert_eq!([first.line().await.unwrap(), second.line().await.unwrap()], ["late"; 2]);
    migration.signal("INT").await;
    ends(&mut migration, 0).await;
    site.expect_counts(0, 0).await;
    stop(first).await;
    stop(second).await;
    target.remove().await;
}

async fn a_killed_migration_loses_nothing_and_a_group_with_members_is_refused(site: &Site) {
    let target = target_of(site);
    let member = Running::ready(&mut site.anymq("consume t --group a")).await;
    for words in ["migrate t a --to target.toml", "migrate t a --to target.toml --follow"] {
        Ran::of(site.anymq(words).env("ANYMQ_TIMEOUTS__ADMIN", "10s"), b"").await.ends(1, "stop its");
    }
    stop(member).await;

    site.backlog(&numbers(0..4000)).await;
    let mut consumer = Running::ready(&mut target.anymq("consume t --group a")).await;
    let migration = Running::spawn(&mut site.anymq("migrate t a --to target.toml"));
    let mut arrived = BTreeSet::from([consumer.line().await.unwrap()]);
    migration.kill().await;
    let rest = async {
        while arrived.len() < 4000 {
            arrived.insert(consumer.line().await.unwrap());
        }
    };
    tokio::join!(site.ok("migrate t a --to target.toml"), rest);
    assert!(arrived.iter().eq(sorted(&numbers(0..4000))));
    site.expect_counts(0, 0).await;
    consumer.close_stdout();
    consumer.signal("TERM").await;
    consumer.wait().await;
    target.remove().await;
}
