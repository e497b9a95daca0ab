//! `publish` and `consume`.

use std::{fs, path::Path, process::Stdio, time::Instant};

use anymq::QueueMessage;
use anymq_integration::cli::Running;
use tokio::io::AsyncWriteExt;

use super::site::{Ran, Site, ends, numbers, sorted, stop};

on_every_broker!(
    a_text_file_comes_out_whole_in_two_groups,
    count_acks_no_more_than_it_prints,
    a_rate_spaces_the_lines_and_its_waits_are_not_idleness,
    a_closed_or_full_stdout_loses_nothing,
    json_lines_keep_every_property,
    options_set_properties_and_stdin_is_sent_byte_for_byte,
    nothing_after_a_bad_line_is_sent,
    a_slow_producers_lines_reach_a_watcher_at_once,
    a_tag_filter_prints_only_its_tags,
    expired_messages_become_dead_letters_when_asked,
);

fn append_sources(folder: &Path, text: &mut String) {
    for entry in fs::read_dir(folder).unwrap() {
        match entry.unwrap().path() {
            path if path.is_dir() => append_sources(&path, text),
            path => *text += &fs::read_to_string(path).unwrap(),
        }
    }
}

async fn a_text_file_comes_out_whole_in_two_groups(site: &Site) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut text = fs::read_to_string(root.join("LICENSE")).unwrap();
    append_sources(&root.join("facade/core/src"), &mut text);
    let lines = text.lines().count();
    assert!(lines > 2000 && text.contains("\n\n") && !text.is_ascii());

    site.ok("declare t a").await;
    site.ok("declare t b --ordered").await;
    site.pipe("publish t --lines --key file", &text).await.ends(0, &format!("published {lines} messages"));
    let in_any_order = site.ok(&format!("consume t --group a --concurrency 4 --count {lines}")).await;
    assert!(sorted(&in_any_order) == sorted(&text), "group a got other lines");
    let in_order = site.ok(&format!("consume t --group b --ordered --count {lines}")).await;
    assert!(in_order == text, "group b got another text");
    site.expect_counts(0, 0).await;
}

async fn count_acks_no_more_than_it_prints(site: &Site) {
    site.ok("declare t a").await;
    site.pipe("publish t --lines", numbers(0..1000)).await.text();
    let first = site.ok("consume t --group a --count 10").await;
    assert_eq!(first.lines().count(), 10);
    let rest = site.ok("consume t --group a --count 990").await;
    assert_eq!(sorted(&(first + &rest)), sorted(&numbers(0..1000)));
    assert_eq!(site.ok("consume t --group a --idle 300ms").await, "");
}

async fn a_rate_spaces_the_lines_and_its_waits_are_not_idleness(site: &Site) {
    site.ok("declare t a").await;
    site.pipe("publish t --lines", numbers(0..4)).await.text();
    let began = Instant::now();
    let lines = site.ok("consume t --group a --rate 2/10s --count 4 --idle 9s").await;
    assert_eq!(sorted(&lines), sorted(&numbers(0..4)));
    assert!(began.elapsed().as_secs() >= 10);
}

async fn a_closed_or_full_stdout_loses_nothing(site: &Site) {
    site.backlog("first\n").await;
    let mut head = Running::ready(&mut site.anymq("consume t --group a")).await;
    assert_eq!(head.line().await.unwrap(), "first");
    head.close_stdout();
    site.pipe("publish t --lines", numbers(0..300)).await.text();
    ends(&mut head, 0).await;
    assert_eq!(head.stderr(), "ready\n");

    for words in ["consume t --group a", "consume t --group a --exec cat --attempts 1"] {
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        Ran::of(site.anymq(words).stdout(full), b"").await.ends(1, "cannot write to stdout");
    }
    site.expect_counts(300, 0).await;
    assert_eq!(sorted(&site.ok("consume t --group a --count 300").await), sorted(&numbers(0..300)));
}

async fn json_lines_keep_every_property(site: &Site) {
    let plain = |id: &str, message: QueueMessage| {
        message
            .with_message_id(id)
            .with_app_id("shop")
            .with_producer("till-1")
            .with_timestamp_ms(1_700_000_000_123)
    };
    let json = QueueMessage::text(r#"{"big": 123456789012345678901234567890, "price": 1.10}"#);
    let rich = plain("rich", json.with_content_type("application/json"))
        .with_error(7, "订单\nfailed")
        .with_key("A1025")
        .with_tag("created")
        .with_index_keys(["one", "two words"])
        .with_correlation_id("c-1")
        .with_reply_to("replies")
        .with_expires_at_ms(4_000_000_000_000)
        .with_deliver_at_ms(1_700_000_000_456)
        .with_priority(9)
        .with_persistent(false)
        .with_flag(-3)
        .with_header("trace_id", "t-8848")
        .with_header("empty", "")
        .with_header("binary", vec![0, 0xff]);
    let messages = [
        rich,
        plain("text", QueueMessage::text("two\nlines\x1b")),
        plain("bytes", QueueMessage::new(vec![0xff, 0])),
        plain("empty", QueueMessage::text("")),
        plain("absent", QueueMessage::default()),
    ];
    let file: String =
        messages.iter().map(|message| serde_json::to_string(message).unwrap() + "\n").collect();
    site.ok("declare t a").await;
    site.pipe("publish t --jsonl", &file).await.text();
    assert_eq!(sorted(&site.ok("consume t --group a --count 5 --json").await), sorted(&file));
}

async fn options_set_properties_and_stdin_is_sent_byte_for_byte(site: &Site) {
    site.ok("declare t a").await;
    let (options, body) =
        ("--id m1 --key k --tag x --header a=b=c --header d= --content-type a/b", b"\xff\xfe\0\r\n");
    site.pipe(&format!("publish t {options} --priority 4 --ttl 1h --delay 1s"), body).await.text();
    let got: QueueMessage =
        serde_json::from_str(&site.ok("consume t --group a --count 1 --json").await).unwrap();
    assert_eq!((got.body(), got.message_id(), got.priority()), (&body[..], "m1", 4));
    let texts = [got.key(), got.tag(), got.header("a"), got.header("d"), got.content_type()];
    assert_eq!(texts, ["k", "x", "b=c", "", "a/b"].map(Some));
    let sent = got.timestamp_ms().unwrap();
    assert_eq!(got.expires_at_ms(), Some(sent + 3_600_000));
    // A delay is rounded up, so that it is never short.
    assert!((1000..=1001).contains(&(got.deliver_at_ms().unwrap() - sent)), "{got:?}");

    site.pipe("publish t --lines", b"caf\xe9\r\n").await.text();
    assert_eq!(site.pipe("consume t --group a --count 1", "").await.ends(0, "").stdout, b"caf\xe9\n");
}

async fn nothing_after_a_bad_line_is_sent(site: &Site) {
    site.ok("declare t a").await;
    for bad in ["not json", r#"{"priority": 10}"#] {
        let file = format!("{{\"payload\": 1}}\n{bad}\n{{\"payload\": 3}}\n");
        site.pipe("publish t --jsonl", file).await.ends(1, "1 message confirmed before line 2");
    }
    site.expect_counts(2, 0).await;
    assert_eq!(site.ok("consume t --group a --count 2").await, "1\n1\n");
}

async fn a_slow_producers_lines_reach_a_watcher_at_once(site: &Site) {
    let mut watcher = Running::ready(&mut site.anymq("consume t")).await;
    let mut producer = Running::spawn(site.anymq("publish t --lines").stdin(Stdio::piped()));
    let mut stdin = producer.child().stdin.take().unwrap();
    for line in ["a", "", "c"] {
        stdin.write_all(format!("{line}\n").as_bytes()).await.unwrap();
        assert_eq!(watcher.line().await.unwrap(), line);
    }
    producer.signal("INT").await;
    ends(&mut producer, 1).await;
    assert!(
        producer.stderr().contains("before the end of stdin; published 3 messages"),
        "{}",
        producer.stderr()
    );
    stop(watcher).await;
}

async fn a_tag_filter_prints_only_its_tags(site: &Site) {
    site.ok("declare t a").await;
    let file =
        ["x", "y", "z"].map(|tag| format!("{{\"payload_text\": \"{tag}\", \"tag\": \"{tag}\"}}\n")).concat();
    site.pipe("publish t --jsonl --key k", file).await.text();
    assert_eq!(sorted(&site.ok("consume t --group a --tag x --tag z --count 2").await), ["x", "z"]);
}

async fn expired_messages_become_dead_letters_when_asked(site: &Site) {
    let consume = "consume t --group a --dead-letter-expired";
    // RabbitMQ expires messages itself, so the group asks before there is one.
    stop(Running::ready(&mut site.anymq(consume)).await).await;
    site.ok("publish t stale --ttl 1ms").await;
    site.ok("publish t fresh").await;
    let mut consumer = Running::ready(&mut site.anymq(consume)).await;
    assert_eq!(consumer.line().await.unwrap(), "fresh");
    site.expect_counts(0, 1).await;
    stop(consumer).await;
}
