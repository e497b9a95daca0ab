//! Users that have only the rights which the manual lists, or one fewer.

use anymq::ErrorKind;
use anymq_integration::{database::Sql, unique};
use anymq_sql::Dedup;
use anymq_testkit::eventually;
use sqlx::Pool;

use super::{dedup::note, support::*};

on_every_server!(each_role_runs_with_its_rights_and_a_lacking_one_is_named);

/// A new user, who may read the format.
struct User<'a, DB: Sql> {
    db: &'a Db<DB>,
    name: String,
}

impl<'a, DB: Sql> User<'a, DB> {
    async fn new(db: &'a Db<DB>, rights: &[&str]) -> Self {
        let name = unique("user").replace('-', "_");
        match db.url.split_once("options[search_path]=") {
            Some((_, schema)) => {
                db.run(&format!("CREATE USER {name} PASSWORD 'x'; GRANT USAGE ON SCHEMA {schema} TO {name}"))
                    .await
            }
            None => db.run(&format!("CREATE USER {name} IDENTIFIED BY 'x'")).await,
        };
        let user = Self { db, name };
        for right in [&["SELECT ON anymq_format"], rights].concat() {
            user.grant(right).await;
        }
        user
    }

    async fn grant(&self, right: &str) {
        self.db.run(&format!("GRANT {right} TO {}", self.name)).await;
    }

    async fn pool(&self) -> Pool<DB> {
        let (scheme, place) =
            (self.db.url.split(':').next().unwrap(), self.db.url.rsplit_once('@').unwrap().1);
        Pool::connect(&format!("{scheme}://{}:x@{place}", self.name)).await.unwrap()
    }
}

async fn each_role_runs_with_its_rights_and_a_lacking_one_is_named<DB: Sql>(db: &Db<DB>) {
    let (mq, outbox, _reader) = in_memory().await;
    let writer = User::new(db, &["INSERT ON anymq_outbox"]).await.pool().await;
    let mut tx = writer.begin().await.unwrap();
    outbox.publish(&mut tx, "t", keyed("k", 1)).await.unwrap();
    tx.commit().await.unwrap();
    db.insert([("t", "not JSON")]).await;

    let consumer = User::new(db, &["INSERT, DELETE ON anymq_dedup", "INSERT ON effects"]).await;
    let subscribe = async || {
        mq.subscribe("t", "once").start(Dedup::new(consumer.pool().await).handler(note::<DB>)).await.unwrap()
    };
    let refused = subscribe().await;

    let rights = [
        "SELECT ON anymq_outbox",
        "SELECT, INSERT, UPDATE, DELETE ON anymq_outbox_parked",
        "SELECT, INSERT, UPDATE ON anymq_outbox_lease",
    ];
    let relay = User::new(db, &rights).await;
    let refusal = outbox.relay(relay.pool().await).start().await.unwrap_err();
    assert!(refusal.kind() == ErrorKind::Auth && refusal.message().contains("anymq_outbox"), "{refusal}");
    relay.grant("DELETE ON anymq_outbox").await;
    let _relay = outbox.relay(relay.pool().await).start().await.unwrap();
    db.settles_at(1, 0).await;

    _ = refused.closed().await;
    assert!(mq.health().await.unwrap_err().message().contains("anymq_dedup"));
    consumer.grant("SELECT ON anymq_dedup").await;
    let _subscription = subscribe().await;
    eventually("it has taken effect", || async { db.effects().await == [1] }).await;
}

#[tokio::test]
async fn a_relay_on_postgres_whose_deletes_do_nothing_says_so_and_pauses() {
    let (db, (_mq, outbox, reader)) = (Db::postgres().await, in_memory().await);
    db.run("CREATE RULE keep AS ON DELETE TO anymq_outbox DO INSTEAD NOTHING").await;
    db.insert([("t", row("k", 1))]).await;
    let relay = db.relay(&outbox).await;
    eventually("it fails", || async {
        relay.health().is_err_and(|error| error.message().contains("deleted none"))
    })
    .await;
    assert_eq!(reader.seen.at_least(1).await.len(), 1);
    db.remove().await;
}
