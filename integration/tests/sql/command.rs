//! `anymq outbox`, with a SQLite file as its broker.

use anymq_integration::{
    cli::Running,
    database::{Server, Sql},
    program::{Reader, connect},
};
use anymq_testkit::eventually;
use serde_json::json;

use super::support::*;
use crate::cli::site::{Site, stop};

on_every_database!(an_operator_relays_and_looks_after_parked_rows);

on_every_server!(keys_keep_their_order_through_frozen_and_killed_relays);

async fn relay(site: &Site, url: &str) -> Running {
    Running::ready(&mut site.anymq(&format!("outbox relay --lease 1s --database {url}"))).await
}

async fn an_operator_relays_and_looks_after_parked_rows<DB: Sql>(db: &Db<DB>) {
    let site = Site::on_sqlite();
    let outbox = |words: &str| format!("outbox {words} --database {}", db.url);
    site.ok(&outbox("init")).await;
    site.ok("declare t a --ordered").await;
    db.insert(
        [r#"{"key":"k","payload":{"cents":1999}}"#, "{\"key\":\"k\",\"\u{7f}\":1}", &row("k", "behind")]
            .map(|row| ("t", row)),
    )
    .await;
    assert_eq!(site.json(&outbox("status --json")).await["waiting"], 3);

    let running = relay(&site, &db.url).await;
    db.settles_at(1, 1).await;
    let mut status = site.json(&outbox("status --json")).await;
    assert!(status["relay"].take().is_string());
    assert_eq!(status, json!({ "waiting": 0, "oldest_ms": null, "parked": 1, "held": 1, "relay": null }));
    let shown = site.ok(&outbox("status")).await;
    assert!(shown.contains("unknown field `\\u007f`"), "{shown}");
    let id = site.json(&outbox("parked --json")).await["id"].take();
    assert_eq!(site.json(&outbox(&format!("retry --id {id} --json"))).await, json!({ "retried": 1 }));

    site.pipe(&outbox("drop"), "").await.ends(2, "--yes");
    site.pipe(&outbox("drop --id 999 --yes"), "").await.ends(1, "999");
    assert_eq!(site.json(&outbox("drop --dry-run --json")).await, json!({ "would_drop": 1 }));
    assert_eq!(site.json(&outbox("drop --yes --json")).await, json!({ "dropped": 1 }));
    assert_eq!(site.ok("consume t --group a --ordered --count 2").await, "{\"cents\":1999}\nbehind\n");
    stop(running).await;
    assert_eq!(db.store.status().await.unwrap().relay, None);
}

async fn keys_keep_their_order_through_frozen_and_killed_relays<DB: Sql>(db: &Db<DB>) {
    let site = Site::new(anymq_integration::Broker::Amqp);
    let mq = connect(&std::fs::read_to_string(site.path("mq.toml")).unwrap()).await;
    let reader = Reader::start(mq.subscribe("t", "a").ordered(true)).await;
    let write = async |numbers: std::ops::Range<usize>| {
        db.insert(numbers.map(|number| ("t", row("k", number)))).await
    };
    let arrives = async |number: usize| reader.gets([number.to_string()]).await;

    write(0..1000).await;
    let frozen = relay(&site, &db.url).await;
    arrives(0).await;
    frozen.signal("STOP").await;
    let killed = relay(&site, &db.url).await;
    write(1000..2000).await;
    arrives(1000).await;
    frozen.signal("CONT").await;
    killed.kill().await;
    write(2000..2100).await;
    arrives(2099).await;
    assert_eq!(first_arrivals(&reader.seen.now(), "k"), Vec::from_iter(0..2100));
    eventually("all rows are gone", || async { db.store.status().await.unwrap().waiting == 0 }).await;
    stop(frozen).await;
}

#[tokio::test]
async fn init_makes_a_file_and_prints_the_same_tables_without_connecting() {
    let site = Site::on_sqlite();
    site.pipe("outbox status --database sqlite:app.db", "")
        .await
        .ends(2, "`anymq outbox init` makes a new file");
    site.write("app.db", "");
    site.pipe("outbox relay --database sqlite:app.db", "").await.ends(1, "anymq outbox init");
    site.ok("outbox init --database sqlite:new.db").await;
    assert_eq!(site.json("outbox status --json --database sqlite:new.db").await["parked"], 0);
    site.pipe("outbox relay --backend memory --database sqlite:new.db", "")
        .await
        .ends(2, "would lose every row");
    site.pipe("outbox relay --lease 1ms --database sqlite:new.db", "").await.ends(2, "from 100ms");
    for (url, name) in
        [("postgres://nowhere.invalid/shop", "PostgreSQL"), ("mysql", "MySQL"), ("sqlite:", "SQLite")]
    {
        let printed = site.ok(&format!("outbox init --print --database {url}")).await;
        assert!(
            printed.contains(name) && printed.contains("CREATE TABLE IF NOT EXISTS anymq_outbox"),
            "{printed}"
        );
    }
}

#[tokio::test]
async fn a_wrong_url_gets_its_mend_and_shows_no_password() {
    let site = Site::on_sqlite();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut cases = vec![
        ("app:hunter2@127.0.0.1/shop".to_owned(), 2, "must begin with postgres://"),
        ("postgres://app:hunter2/x@127.0.0.1/shop".into(), 2, "percent-encoded"),
        (format!("postgres://app:hunter2@{closed}/shop"), 1, "check that it runs"),
        (format!("mysql://app:hunter2@{closed}/shop?ssl-mode=maybe"), 2, "maybe"),
        (format!("postgres://app@{closed}/shop?sslpassword=hunter2"), 2, "sslpassword"),
        (format!("sqlite:app.db postgres://app:hunter2@{closed}/shop"), 2, "takes no argument"),
        ("sqlite::memory:".into(), 2, "names no file"),
        ("sqlite:".into(), 2, "names no file"),
        ("sqlite:mq.toml".into(), 2, "not a database"),
    ];
    for url in [Server::Postgres.url(), Server::Mysql.url()] {
        let (scheme, place) = (url.split(':').next().unwrap(), url.rsplit_once('@').unwrap().1);
        // MySQL refuses each unknown name through one of three plugins, picked at random.
        for n in 0..16 {
            cases.push((
                format!("{scheme}://nobody{n}:hunter2@{place}"),
                1,
                "check the user and the password",
            ));
        }
        cases.push((format!("{}/absent", url.rsplit_once('/').unwrap().0), 2, "check the database's name"));
    }
    for (url, status, says) in cases {
        let ran = site.pipe(&format!("outbox status -v --database {url}"), "").await.ends(status, says);
        assert!(!ran.stderr.contains("hunter2"), "{}", ran.stderr);
    }
}
