//! `consume --exec`, and the dead letters that it makes.

use anymq::QueueMessage;

use super::site::{Ran, Site, sorted};

on_every_broker!(
    a_failing_command_is_retried_and_its_dead_letters_can_be_redriven_and_purged,
    a_messages_text_is_never_run,
    idle_waits_for_a_slow_command_and_for_its_retry,
);

async fn consume(site: &Site, options: &str, script: &str) -> Ran {
    Ran::of(site.anymq(&format!("consume t --group a {options}")).args(["--exec", script]), b"").await
}

async fn a_failing_command_is_retried_and_its_dead_letters_can_be_redriven_and_purged(site: &Site) {
    site.ok("declare t a").await;
    let form = |id| format!("{{\"message_id\": \"{id}\", \"payload_text\": \"{id}!\"}}\n");
    site.pipe("publish t --jsonl", ["good", "flaky", "bad1", "bad2"].map(form).concat()).await.text();
    let script = r#"echo "$(cat) $ANYMQ_ATTEMPT"
        case $ANYMQ_MESSAGE_ID$ANYMQ_ATTEMPT in good1 | flaky2) ;; *) echo 'no stock' >&2; exit 3 ;; esac"#;
    let attempts =
        consume(site, "--count 4 --attempts 2 --backoff 10ms", script).await.ends(0, "dead-lettered").text();
    assert_eq!(
        sorted(&attempts),
        ["bad1! 1", "bad1! 2", "bad2! 1", "bad2! 2", "flaky! 1", "flaky! 2", "good! 1"]
    );

    let listed = site.ok("dlq list t a --json").await;
    assert_eq!(listed.lines().count(), 2);
    for letter in listed.lines().map(|line| serde_json::from_str::<QueueMessage>(line).unwrap()) {
        assert_eq!(letter.error_msg(), "the command exited with status 3: no stock");
        assert_eq!(letter.origin().unwrap().attempts(), 2);
    }
    let table = site.ok("dlq list t a").await;
    assert!(table.contains("bad1!") && table.contains("bad2!") && table.contains("no stock"), "{table}");

    site.pipe("dlq purge t a --id good", "").await.ends(1, "no dead letter with the id");
    assert_eq!(site.json("dlq redrive t a --id bad2 --json").await["redriven"], 1);
    assert_eq!(site.ok("consume t --group a --count 1").await, "bad2!\n");
    assert_eq!(site.json("dlq purge t a --json").await["purged"], 1);
    assert_eq!(site.ok("dlq list t a").await, "");
}

async fn a_messages_text_is_never_run(site: &Site) {
    site.ok("declare t a").await;
    let text = "'\"; touch ran; $(touch ran) `touch ran`";
    let messages = [
        QueueMessage::text(text).with_message_id(text).with_key(text),
        QueueMessage::text("no variable holds a NUL").with_message_id("nul").with_key("\0"),
    ];
    let file = messages.map(|message| serde_json::to_string(&message).unwrap()).join("\n");
    site.pipe("publish t --jsonl", file).await.text();
    let printed =
        consume(site, "--count 2", r#"printf '%s\n' "$ANYMQ_MESSAGE_ID" "$ANYMQ_KEY"; cat"#).await.text();
    assert_eq!(printed, [text; 3].join("\n"));
    assert!(!site.path("ran").exists());
    assert_eq!(site.json("dlq list t a --json").await["message_id"], "nul");
}

async fn idle_waits_for_a_slow_command_and_for_its_retry(site: &Site) {
    site.backlog("x\n").await;
    let script = r#"echo "$ANYMQ_ATTEMPT"; [ "$ANYMQ_ATTEMPT" = 2 ] || { sleep 2.5; false; }"#;
    assert_eq!(consume(site, "--idle 2s --backoff 2500ms", script).await.text(), "1\n2\n");
    site.expect_counts(0, 0).await;
}
