//! What the commands leave on the broker. On Kafka an inbox is a topic, which stays unless it is removed.

use std::time::{Duration, Instant};

use anymq_integration::{Broker, cli::Running, peers};
use tokio::process::Command;

use super::site::{Ran, Site, ends, stop};

const LIST_TOPICS: &str = "
import sys
from confluent_kafka.admin import AdminClient
admin = AdminClient({'bootstrap.servers': sys.argv[1]})
print(*admin.list_topics(timeout=60).topics)
";

/// Waits until the site has exactly these topics, as Kafka's own client sees them.
async fn expect_topics(site: &Site, expected: &[&str]) {
    let (began, prefix) = (Instant::now(), format!("{}.", site.prefix));
    loop {
        let mut python = Command::from(peers::python());
        python.args(["-c", LIST_TOPICS, &Broker::Kafka.url()]).stdout(std::process::Stdio::piped());
        let all = Ran::of(&mut python, b"").await.text();
        let mut topics: Vec<_> =
            all.split_whitespace().filter_map(|name| name.strip_prefix(&prefix)).collect();
        topics.sort_unstable();
        if topics == expected {
            return;
        }
        assert!(began.elapsed() < Duration::from_secs(30), "the topics are {topics:?}");
    }
}

#[tokio::test]
async fn check_and_bench_remove_their_topics() {
    let site = Site::new(Broker::Kafka);
    site.ok("check").await;
    site.ok("bench --duration 50ms").await;
    expect_topics(&site, &[]).await;
}

#[tokio::test]
async fn no_inbox_stays_however_a_call_ends() {
    let site = Site::new(Broker::Kafka);
    let server =
        site.exec("serve t", r#"[ "$(cat)" = 1 ] || exit 3; while echo 0; do sleep 0.05; done"#).await;
    site.pipe("invoke t 2", "").await.ends(1, "status 3");
    site.pipe("invoke t 1 --timeout 2s", "").await.ends(1, "2s");
    let [mut interrupted, mut piped] = [(); 2].map(|()| Running::spawn(&mut site.anymq("stream t 1")));
    for caller in [&mut interrupted, &mut piped] {
        assert_eq!(caller.line().await.unwrap(), "0");
    }
    interrupted.signal("TERM").await;
    piped.close_stdout();
    ends(&mut interrupted, 1).await;
    ends(&mut piped, 0).await;
    stop(server).await;
    expect_topics(&site, &["t", "t..ctl"]).await;
    site.remove().await;
}
