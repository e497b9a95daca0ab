//! Help, completions, and command lines that are refused.

use std::io;

use crate::{Folder, Ran};

const COMMANDS: [&str; 21] = [
    "init",
    "check",
    "declare",
    "publish",
    "consume",
    "serve",
    "invoke",
    "stream",
    "topics",
    "groups",
    "top",
    "peek",
    "seek",
    "skip",
    "remove",
    "dlq",
    "status",
    "migrate",
    "prune",
    "bench",
    "completions",
];

#[test]
fn every_command_is_listed_and_has_help_with_examples() {
    let folder = Folder::new();
    let overview = folder.run(&["--help"]).ends(0, &[]).stdout;
    for command in COMMANDS {
        assert!(overview.contains(&format!("\n  {command} ")), "{command}");
        let help = folder.run(&[command, "--help"]).ends(0, &[]).stdout;
        let (_, examples) = help.split_once("Examples:").expect(command);
        assert!(examples.contains(&format!("anymq {command}")), "{help}");
    }
}

#[test]
fn completions_know_the_commands_and_their_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Folder::new().run(&["completions", shell]).ends(0, &[]).stdout;
        assert!(script.contains("redrive") && script.contains("agent-version"), "{shell}");
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    for args in [&["completions", "bash"][..], &["check"], &["check", "--json"]] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let ran = Ran::of(Folder::memory().command(args).stdout(writer), io::empty()).ends(0, &[]);
        assert_eq!(ran.stderr, "", "{args:?}");
    }
}

/// Connecting would fail on the backend's name, with another text.
#[test]
fn bad_names_and_options_are_refused_before_connecting() {
    let folder = Folder::with_config("backend = 'nowhere'");
    for (line, says) in [
        ("", "Usage:"),
        ("pubish t", "publish"),
        ("declare a/b g", "not a valid topic name"),
        ("declare t a.b", "not a valid group name"),
        ("status t a.b", "not a valid group name"),
        ("dlq list a..b g", "not a valid topic name"),
        ("publish a/b x", "not a valid topic name"),
        ("publish a/b --lines", "not a valid topic name"),
        ("publish t x --lines", "cannot be used with"),
        ("publish t --lines --jsonl", "cannot be used with"),
        ("publish t --lines --id one", "cannot be used with"),
        ("publish t x --priority 10", "0..=9"),
        ("publish t x --header novalue", "NAME=VALUE"),
        ("publish t x --ttl 30", "with its unit"),
        ("publish t x --ttl 1s --delay 2s", "delay"),
        ("publish t x --delay 73h", "72"),
        ("consume a/b", "not a valid topic name"),
        ("consume t --group a.b", "not a valid group name"),
        ("consume t --concurrency 0", "--concurrency"),
        ("consume t --idle 0s", "above zero"),
        ("consume t --attempts 2", "--exec"),
        ("consume t --backoff 1s", "--exec"),
        ("consume t --exec true --attempts 0", "--attempts"),
        ("consume t --exec true --backoff 100h", "72 hours"),
        ("publish t x --to-group a.b", "not a valid group name"),
        ("consume t --retry 1m", "--group"),
        ("consume t --group g --retry=", "with its unit"),
        ("consume t --group g --retry 1m,,1h", "with its unit"),
        ("consume t --group g --retry 1m,73h", "over 72 hours"),
        ("consume t --group g --retry 1m --ordered", "overtakable"),
        ("consume t --group g --retry 1m --exec true --attempts 2", "cannot be used with"),
        ("consume t --group g --overtakable", "--retry"),
        ("consume t --crash-limit 3", "--group"),
        ("consume t --group g --crash-limit 0", "from 1 to 100"),
        ("consume t --rate 0/s", "above zero"),
        ("consume t --exec=", "the command is empty"),
        ("serve t", "--echo"),
        ("serve --echo", "--agent"),
        ("serve t --agent a --echo", "cannot be used with"),
        ("serve t --echo --exec cat", "cannot be used with"),
        ("serve --agent a/b --echo", "not a valid topic name"),
        ("invoke t", "JSON payload"),
        ("invoke t hello", "not JSON"),
        ("invoke t 1 --agent a", "not both"),
        ("invoke t 1 --agent-version 2", "--agent"),
        ("stream a/b 1", "not a valid topic name"),
        ("declare", "<TOPIC>"),
        ("declare t g --all", "cannot be used with"),
        ("groups a/b", "not a valid topic name"),
        ("top --interval 0s", "above zero"),
        ("peek t g --count 1001", "1..=1000"),
        ("seek t g --to 2020-01-01T10:00:00", "with its zone"),
        ("seek t g --to 9020-01-01T10:00:00Z", "lies ahead"),
        ("remove t a.b", "not a valid group name"),
        ("dlq purge t g --error=", "--error"),
        ("consume t --from yesterday", "how long ago"),
        ("serve t --echo --text", "--text"),
        ("migrate --to other.toml", "<TOPIC>"),
        ("migrate t g", "--to"),
        ("migrate t g --to missing.toml", "missing.toml"),
    ] {
        folder.run(&line.split_whitespace().collect::<Vec<_>>()).ends(2, &[says]);
    }
}

#[test]
fn an_error_spells_out_the_control_characters_of_an_argument() {
    let ran = Folder::new().run(&["check", "--config", "\x1b[2J.toml"]).ends(2, &["\\u001b[2J.toml"]);
    assert!(!ran.stderr.contains('\x1b'));
}
