//! Processes that share a SQLite file, and what the machine can do to them.

use std::{
    collections::BTreeSet,
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    process::Stdio,
};

use anymq_integration::cli::Running;
use anymq_testkit::eventually;
use tokio::process::Command;

use super::site::{Ran, Site, numbers, stop};

#[tokio::test]
async fn what_a_killed_consumer_held_goes_to_the_next() {
    let site = Site::on_sqlite();
    site.backlog(&numbers(0..200)).await;
    let mut stuck =
        site.exec("consume t --group a", "echo holding >&2; while kill -0 $PPID; do sleep 0.1; done").await;
    stuck.wait_for_stderr("holding").await;
    stuck.kill().await;
    let handled = site.ok("consume t --group a --count 200").await;
    assert_eq!(BTreeSet::from_iter(handled.lines()).len(), 200);
}

#[tokio::test]
async fn a_killed_publisher_leaves_what_it_had_stored_without_a_gap() {
    let site = Site::on_sqlite();
    site.ok("declare t a --ordered").await;
    site.write("lines", &numbers(0..1_000_000));
    let lines = fs::File::open(site.path("lines")).unwrap();
    let publisher = Running::spawn(site.anymq("publish t --lines --key k").stdin(lines));
    let backlog = || async { site.json("status t a --json").await["backlog"].as_u64().unwrap() as u32 };
    eventually("some are stored", || async { backlog().await >= 2000 }).await;
    publisher.kill().await;
    let stored = backlog().await;
    assert!(stored >= 2000);
    assert!(site.ok(&format!("consume t --group a --ordered --count {stored}")).await == numbers(0..stored));
}

#[tokio::test]
async fn a_call_outlasts_a_server_that_is_killed() {
    let site = Site::on_sqlite();
    site.ok("declare t default").await;
    Running::ready(&mut site.anymq("serve t --echo")).await.kill().await;
    let mut caller = Running::spawn(&mut site.anymq("invoke t 7"));
    let server = Running::ready(&mut site.anymq("serve t --echo")).await;
    assert_eq!(caller.line().await.unwrap(), "7");
    stop(server).await;
}

#[tokio::test]
async fn a_file_that_may_not_grow_is_named_and_keeps_what_it_had() {
    let site = Site::on_sqlite();
    site.backlog("before\n").await;
    let program = site.anymq("").as_std().get_program().to_owned();
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 400; exec \"$0\" publish t"]).arg(program);
    limited.current_dir(site.path("")).env("ANYMQ_TIMEOUTS__PUBLISH", "2s").stdout(Stdio::piped());
    let refused = Ran::of(&mut limited, &[b'x'; 800_000]).await;
    assert!(refused.stderr.contains("that there is space on it"), "{}", refused.stderr);
    site.ok("publish t after").await;
    site.expect_counts(2, 0).await;
}

#[tokio::test]
async fn a_read_only_folder_is_named_and_its_file_is_left_as_it_was() {
    const NOBODY: u32 = 65534;
    let site = Site::on_sqlite();
    site.backlog("before\n").await;
    let before = fs::read(site.path("anymq.db")).unwrap();
    // The build's folder may be closed to another user.
    fs::copy(site.anymq("").as_std().get_program(), site.path("anymq")).unwrap();
    let mut command = Command::new(site.path("anymq"));
    command.args(["publish", "t", "x"]).env_clear().current_dir(site.path("")).stdout(Stdio::piped());
    // No permission holds root back.
    if fs::metadata(site.path("")).unwrap().uid() == 0 {
        std::os::unix::fs::chown(site.path("anymq.db"), Some(NOBODY), None).unwrap();
        command.uid(NOBODY);
    }

    fs::set_permissions(site.path(""), Permissions::from_mode(0o555)).unwrap();
    let refused = Ran::of(&mut command, b"").await;
    fs::set_permissions(site.path(""), Permissions::from_mode(0o755)).unwrap();
    refused.ends(2, "must be allowed to write both the folder and the file");
    assert!(fs::read(site.path("anymq.db")).unwrap() == before);
}
