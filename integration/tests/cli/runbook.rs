//! The commands of `docs/runbook.md`, as they are written there.

use std::path::Path;

use anymq_integration::cli;
use tokio::process::Command;

use super::site::{Ran, Site, sorted};

on_every_broker!(the_runbook_leads_from_each_symptom_to_its_mend);

const RUNBOOK: &str = include_str!("../../../docs/runbook.md");

/// Runs the commands under a heading, and agrees to what they ask.
async fn follow(site: &Site, heading: &str) -> Ran {
    let (_, section) = RUNBOOK.split_once(&format!("## {heading}\n")).expect(heading);
    let blocks = section.split("\n## ").next().unwrap().split("```sh\n").skip(1);
    let commands: String = blocks.map(|block| block.split("```").next().unwrap()).collect();
    let agreeing = r#"anymq() { case $1 in seek|skip|remove) command anymq "$@" --yes;; *) command anymq "$@";; esac; }"#;
    let anymq = cli::command();
    let folder = Path::new(anymq.as_std().get_program()).parent().unwrap();
    let mut shell = Command::new("sh");
    shell.arg("-ec").arg(format!("{agreeing}\n{commands}")).current_dir(site.path("")).env_clear();
    shell.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    Ran::of(shell.stdout(std::process::Stdio::piped()), b"").await
}

async fn the_runbook_leads_from_each_symptom_to_its_mend(site: &Site) {
    site.add_admin_url();
    site.ok("declare order.created billing --ordered").await;
    site.ok("declare order.created email").await;
    let orders = [("msg-001", "timeout"), ("msg-002", "EURO"), ("msg-003", "stuck"), ("msg-004", "fine")];
    let lines =
        orders.map(|(id, text)| format!(r#"{{"message_id":"{id}","key":"k","payload_text":"{text}"}}"#));
    site.pipe("publish order.created --jsonl", lines.join("\n")).await.text();
    let billing = "consume order.created --group billing --ordered";
    Ran::of(site.anymq(&format!("{billing} --count 2 --attempts 1")).args(["--exec", "cat >&2; false"]), b"")
        .await
        .text();

    let listed = follow(site, "What is there, and what is behind?").await.text();
    assert!(
        listed.starts_with("order.created\n") && listed.contains("billing") && listed.contains("OUT/S"),
        "{listed}"
    );

    let peeked = follow(site, "What is stuck at the head?").await.text();
    assert!(peeked.contains("msg-003"), "{peeked}");
    assert_eq!(site.ok(&format!("{billing} --count 1")).await, "fine\n");

    let errors = follow(site, "Why do messages fail?").await.text();
    assert!(errors.contains("status 1: timeout") && errors.contains("skipped by an operator"), "{errors}");
    assert_eq!(site.ok(&format!("{billing} --count 2")).await, "timeout\nEUR\n");
    assert_eq!(site.json("dlq list order.created billing --json").await["message_id"], "msg-003");

    let replayed = follow(site, "Can I replay the last two hours?").await;
    if site.backend == "amqp" {
        replayed.ends(2, "keeps no history");
    } else {
        assert_eq!(sorted(&replayed.text()), ["EURO", "fine", "stuck", "timeout"]);
        assert_eq!(site.ok(&format!("{billing} --count 4")).await, "timeout\nEURO\nstuck\nfine\n");
    }
    assert_eq!(site.json_lines("groups --json").await.len(), 2, "the temporary group is gone");

    follow(site, "How do I get rid of a backlog, or a group?").await.text();
    assert_eq!(site.ok("groups --json").await, "");
}
