//! Files that cannot be used, and other programs that use them.

use std::{fs, time::Duration};

use anymq::ErrorKind;
use anymq_testkit::eventually;
use futures::future::join_all;

use super::*;

/// Connects and reads a group, and expects that to fail and to change nothing.
async fn is_refused(site: &Site, kind: ErrorKind, cause: &str) {
    let before = fs::read(site.path()).unwrap();
    let using = async { site.connect("").await?.dead_letters("t", "g").list().await };
    let error = using.await.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.message().contains(cause) && error.message().contains("anymq.db"), "{error}");
    assert!(fs::read(site.path()).unwrap() == before, "the file was changed");
}

async fn used_site() -> Site {
    let site = Site::new();
    let mq = site.mq().await;
    mq.declare("t", "g").await.unwrap();
    mq.publish_all("t", vec!["x".repeat(1000); 200]).await.into_result().unwrap();
    mq.shutdown().await.unwrap();
    site
}

#[tokio::test]
async fn a_file_that_is_not_ours_is_refused_and_left_as_it_was() {
    for length in [1, 2, 5000] {
        let text = Site::new();
        fs::write(text.path(), "x".repeat(length)).unwrap();
        is_refused(&text, ErrorKind::Config, "not a database of anymq").await;
    }

    for journal_mode in ["delete", "wal"] {
        let theirs = Site::new();
        let tables = format!("PRAGMA journal_mode = {journal_mode}; CREATE TABLE messages (text)");
        theirs.sql().execute_batch(&tables).unwrap();
        is_refused(&theirs, ErrorKind::Config, "not a database of anymq").await;
    }
}

#[tokio::test]
async fn a_newer_schema_is_refused_and_left_as_it_was() {
    let site = used_site().await;
    site.sql().execute_batch("PRAGMA user_version = 2").unwrap();
    is_refused(&site, ErrorKind::Unsupported, "upgrade anymq").await;
}

#[tokio::test]
async fn a_damaged_file_is_refused_and_left_as_it_was() {
    let site = used_site().await;
    let mut bytes = fs::read(site.path()).unwrap();
    fs::write(site.path(), &bytes[..bytes.len() / 2]).unwrap();
    is_refused(&site, ErrorKind::Backend, "is damaged").await;

    bytes[4096..].fill(0xaa);
    fs::write(site.path(), bytes).unwrap();
    is_refused(&site, ErrorKind::Backend, "is damaged").await;
}

#[tokio::test]
async fn a_path_that_cannot_be_a_database_is_named() {
    let site = Site::new();
    fs::create_dir(site.path()).unwrap();
    assert!(site.connect("").await.unwrap_err().message().contains("not a plain file"));

    fs::remove_dir_all(site.0.path()).unwrap();
    let error = site.connect("").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    assert!(error.message().contains("its folder must exist"), "{error}");
}

#[cfg(unix)]
#[tokio::test]
async fn only_its_owner_can_read_a_new_file_and_its_log() {
    use std::os::unix::fs::PermissionsExt;

    let site = Site::new();
    let mq = site.mq().await;
    mq.publish("t", "secret").await.unwrap();
    let files = fs::read_dir(site.0.path()).unwrap();
    let modes: Vec<_> =
        files.map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777).collect();
    assert_eq!(modes, [0o600; 3]);
}

#[cfg(unix)]
#[tokio::test]
async fn nothing_is_confirmed_once_the_file_or_its_log_is_deleted() {
    for name in ["anymq.db", "anymq.db-wal", "anymq.db-shm"] {
        let site = Site::new();
        let mq = site.mq().await;
        fs::remove_file(site.0.path().join(name)).unwrap();
        let error = mq.publish("t", "x").await.unwrap_err();
        assert!(error.message().contains("was deleted"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn many_connections_can_make_the_file_at_once() {
    let site = Site::new();
    for mq in join_all((0..16).map(|_| site.mq())).await {
        mq.declare("t", "g").await.unwrap();
        mq.publish("t", "x").await.unwrap();
    }
    assert_eq!(site.mq().await.status("t", "g").await.unwrap().backlog(), 16);
}

#[tokio::test(flavor = "multi_thread")]
async fn while_another_holds_the_lock_the_rest_wait_name_the_cause_and_lose_nothing() {
    let site = Site::new();
    let (mq, other) = (site.mq().await, site.mq().await);
    let (member, handled) = listen(mq.subscribe("t", "g")).await;
    let (listener, heard) = listen(other.broadcast("t")).await;
    let members = "SELECT sum(id % 1000000) FROM members";
    let members_before = site.number(members);

    let holder = site.sql();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    let patient = tokio::spawn(mq.publish("t", "patient").into_future());
    // This is longer than a member may be silent.
    let error = mq.publish("other", "hasty").timeout(Duration::from_secs(6)).await.unwrap_err();
    for error in [error, mq.health().await.unwrap_err()] {
        assert!(error.message().contains("in the middle of a write"), "{error}");
        assert!(!format!("{error:?}").contains("database is locked"), "{error:?}");
    }
    assert_eq!(mq.status("t", "g").await.unwrap().backlog(), 0, "reading needs no lock");
    holder.execute_batch("COMMIT").unwrap();

    patient.await.unwrap().unwrap();
    assert_eq!(bodies(&handled.at_least(1).await), ["patient"]);
    assert_eq!(bodies(&heard.at_least(1).await), ["patient"]);
    eventually("it is healthy", || async { mq.health().await.is_ok() }).await;
    assert_eq!(site.number(members), members_before, "a member was given up");
    assert_eq!((member.stats().losses(), listener.stats().losses()), (0, 0));
}
