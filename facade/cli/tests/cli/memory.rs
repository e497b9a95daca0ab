//! The commands on the memory backend.

use crate::Folder;

const IS_LOCAL: &str = "only within one process";

#[test]
fn check_shows_its_steps_the_features_and_that_memory_is_not_shared() {
    let shown = Folder::memory().run(&["check"]).ends(0, &[IS_LOCAL]).stdout;
    let rows: Vec<_> =
        shown.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for start in
        ["connect ok", "message ok", "call ok", "stream ok", "durability unavailable", "retry supplied"]
    {
        assert!(rows.iter().any(|row| row.starts_with(start)), "no {start:?} in {shown}");
    }
    assert!(!shown.contains('\x1b'), "a pipe gets no colour");
}

#[test]
fn check_gives_timings_and_features_as_json() {
    let report = Folder::memory().run(&["check", "--json"]).json();
    for key in ["connect_us", "message_us", "call_us", "stream_us"] {
        assert!(report[key].is_u64(), "{report}");
    }
    assert_eq!(report["features"]["priority"], "native");
    assert_eq!(report["features"].as_object().unwrap().len(), anymq::Feature::all().count());
}

#[test]
fn check_lists_the_needs_of_a_role_and_wants_a_group_only_for_a_consumer() {
    let check = |more: &[&str]| Folder::memory().run(&[&["check", "--topic", "t", "--role"], more].concat());
    let needs = check(&["caller", "--json"]).json()["needs"].take();
    assert_eq!(
        [&needs[0]["action"], &needs[0]["result"], &needs[2]["result"]],
        ["publish to topic 't'", "ok", "not tried"]
    );
    assert!(check(&["consumer", "--group", "g"]).ends(0, &[]).stdout.contains("read group 'g' of topic 't'"));
    check(&["consumer"]).ends(2, &["--group"]);
    check(&["server", "--group", "g"]).ends(2, &["leave --group out"]);
}

#[test]
fn bench_gives_every_figure() {
    let figures = Folder::memory().run(&["bench", "--duration", "100ms", "--json"]).json();
    for key in ["publish_per_s", "consume_per_s", "call_p50_us", "call_p99_us", "calls_per_s", "chunks_per_s"]
    {
        assert!(figures[key].as_u64() > Some(0), "{figures}");
    }
    assert!(figures["call_p50_us"].as_u64() <= figures["call_p99_us"].as_u64(), "{figures}");
}

#[test]
fn publish_and_consume_warn_that_memory_is_not_shared() {
    let folder = Folder::memory();
    assert_eq!(folder.run(&["publish", "t", "-5", "--id", "m1"]).ends(0, &[IS_LOCAL, "m1"]).stdout, "");
    assert_eq!(folder.run(&["consume", "t", "--idle", "50ms"]).ends(0, &[IS_LOCAL, "\nready\n"]).stdout, "");
}

#[test]
fn a_tag_filter_warns_only_with_a_group() {
    let consume = |more: &[&str]| {
        Folder::memory()
            .run(&[&["consume", "t", "--tag", "a", "--count", "0"], more].concat())
            .ends(0, &[])
            .stderr
    };
    assert!(consume(&["--group", "g"]).contains("acked unseen"));
    assert!(!consume(&[]).contains("acked unseen"));
}

#[test]
fn a_failed_operation_is_status_1() {
    let folder = Folder::memory();
    folder.run(&["invoke", "t", "--timeout", "50ms", "-1"]).ends(1, &["50ms"]);
    folder
        .run(&["stream", "--agent", "a", "{}", "--timeout", "50ms"])
        .ends(1, &["openjiuwen.single_agent.a."]);
    folder.run(&["status", "t", "never-declared"]).ends(1, &["never-declared"]);
}

#[test]
fn migrating_into_memory_is_refused_as_it_would_lose_everything() {
    let folder = Folder::with_config("backend = 'nowhere'");
    folder.write("memory.toml", "backend = 'memory'");
    folder.run(&["migrate", "t", "g", "--to", "memory.toml"]).ends(2, &[IS_LOCAL]);
}
