//! `anymq top`

use nix::sys::signal::Signal;

use super::{
    site::{Ran, Site, numbers},
    terminal::Terminal,
};

on_every_broker!(top_shows_the_groups_and_redrives_one_error);

async fn top_shows_the_groups_and_redrives_one_error(site: &Site) {
    site.add_admin_url();
    site.ok("declare t a --ordered").await;
    site.pipe("publish t --lines --key k", "late\nlate\n\x1b[2Jbad\n").await.text();
    let mut failing = site.anymq("consume t --group a --ordered --count 3 --attempts 1");
    Ran::of(failing.args(["--exec", "cat >&2; false"]), b"").await.text();
    site.ok("declare t b").await;
    site.pipe("publish t --lines --key k", "\x1b[2Jwaiting\n").await.text();
    site.expect_counts(1, 3).await;

    let mut top = Terminal::start(&site.anymq("top --interval 200ms"));
    top.shows(&[
        "2 groups, by backlog",
        "BACKLOG IN/S OUT/S AGE MEM UNACK RETRY DEAD",
        ">t a 1 ██",
        "0 0 0 3 t b 1",
    ])
    .await;
    assert!(!top.has_colour());
    top.press("/t b\r");
    top.shows(&["1 of 2 groups", ">t b"]).await;
    top.press("\x1b");
    top.shows(&["2 groups, by backlog"]).await;
    top.press("s");
    top.shows(&["by dead letters", ">t a"]).await;

    top.press("\r");
    if site.backend == "amqp" {
        top.shows(&["Press p to look"]).await;
        top.press("p");
    }
    top.shows(&["\\u001b[2Jwaiting", "status 1: late", "status 1: \\u001b[2Jbad"]).await;
    top.press("r");
    top.shows(&["Redrive the 2 dead letters of this error?"]).await;
    top.press("y");
    top.shows(&["2 dead letters redriven", "backlog 3", "dead letters 1"]).await;
    top.press("q");
    assert!(top.ends_restored().await.success());
}

#[tokio::test]
async fn top_restores_the_terminal_however_it_ends_on_sqlite() {
    let site = Site::on_sqlite();
    site.backlog(&numbers(0..2)).await;
    for signal in
        [None, Some(Signal::SIGINT), Some(Signal::SIGTERM), Some(Signal::SIGHUP), Some(Signal::SIGQUIT)]
    {
        let mut top = Terminal::start(&site.anymq("top"));
        top.shows(&["1 group"]).await;
        match signal {
            Some(signal) => top.signal(signal),
            None => top.press("\x03"),
        }
        assert!(top.ends_restored().await.success(), "{signal:?}");
    }
}

#[tokio::test]
async fn a_piped_top_prints_one_plain_table_on_sqlite() {
    let site = Site::on_sqlite();
    site.backlog(&numbers(0..2)).await;
    let table = site.ok("top --interval 10ms").await;
    assert!(
        table.starts_with("TOPIC  GROUP  BACKLOG") && table.lines().count() == 2 && !table.contains('\x1b'),
        "{table}"
    );
    let line = site.json("top --interval 10ms --json").await;
    assert!(line["backlog"] == 2 && line["in_per_s"] == 0.0 && line["oldest_age_ms"].is_u64(), "{line}");
}

#[tokio::test]
async fn on_a_terminal_remove_asks_first_on_sqlite() {
    let site = Site::on_sqlite();
    site.backlog(&numbers(0..2)).await;
    for (answer, groups_left) in [("\n", 1), ("y\n", 0)] {
        let mut remove = Terminal::start(&site.anymq("remove t a"));
        remove.shows(&["2 messages", "[y/N]"]).await;
        remove.press(answer);
        remove.ends_restored().await;
        assert_eq!(site.json_lines("groups --json").await.len(), groups_left);
    }
}
