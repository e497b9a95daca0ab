//! Recorded shell sessions, which hold the command's exit statuses, variables and JSON keys.

use std::fs;

use serde_json::Value;

use crate::site::{Site, Version, other_url, released, unique_prefix};

/// One command of a session.
struct Step<'a> {
    line: &'a str,
    in_background: bool,
    status: i32,
    /// If there are none, stdout is not checked.
    stdout: Vec<&'a str>,
}

fn parse(session: &str) -> Vec<Step<'_>> {
    let mut steps: Vec<Step> = Vec::new();
    for line in session.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some((prompt @ ("$" | "&"), line)) = line.split_once(' ') {
            steps.push(Step { line, in_background: prompt == "&", status: 0, stdout: Vec::new() });
            continue;
        }
        let step = steps.last_mut().expect("a session starts with a command");
        match line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')?.parse().ok()) {
            Some(status) => step.status = status,
            None => step.stdout.push(line),
        }
    }
    steps
}

/// Runs a session, and describes each step that went otherwise than recorded.
fn replay(site: &Site, version: Version, session: &str) -> Vec<String> {
    let mut differences = Vec::new();
    let mut background = Vec::new();
    for step in parse(session) {
        if step.in_background {
            background.push(site.start(version, step.line));
            continue;
        }
        let mut process = site.spawn(version, step.line);
        let status = process.wait();
        let difference = if status == Some(step.status) {
            compare_output(&step.stdout, &process.stdout()).err()
        } else {
            Some(format!("the status is {status:?}, not {}: {}", step.status, process.stderr()))
        };
        differences.extend(difference.map(|difference| format!("$ {}\n{difference}", step.line)));
    }
    for mut process in background {
        process.stop();
    }
    differences
}

fn compare_output(expected: &[&str], stdout: &str) -> Result<(), String> {
    if !expected.is_empty() && expected.len() != stdout.lines().count() {
        return Err(format!("expected {} lines, and got {stdout:?}", expected.len()));
    }
    for (&expected, line) in expected.iter().zip(stdout.lines()) {
        if expected.starts_with('{') {
            let found = serde_json::from_str(line).map_err(|_| format!("{line:?} is not JSON"))?;
            compare_json("", &serde_json::from_str(expected).unwrap(), Some(&found))?;
        } else if expected != line {
            return Err(format!("expected {expected:?}, and got {line:?}"));
        }
    }
    Ok(())
}

/// An object may have more keys than expected.
fn compare_json(path: &str, expected: &Value, found: Option<&Value>) -> Result<(), String> {
    match (expected, found) {
        (_, None) => Err(format!("the key {path} is missing")),
        (Value::Object(keys), Some(Value::Object(found))) => keys
            .iter()
            .try_for_each(|(key, value)| compare_json(&format!("{path}.{key}"), value, found.get(key))),
        (_, Some(Value::String(_))) if expected == "<string>" => Ok(()),
        (_, Some(Value::Number(_))) if expected == "<number>" => Ok(()),
        (_, Some(found)) if expected == found => Ok(()),
        (_, Some(found)) => Err(format!("{path} is {found}, not {expected}")),
    }
}

#[track_caller]
fn assert_replays(site: &Site, version: Version, file: &str) {
    let differences = replay(site, version, &fs::read_to_string(released(file)).unwrap());
    assert!(differences.is_empty(), "this differs from released/{file}:\n{}", differences.join("\n"));
}

fn replay_on_a_broker(version: Version) {
    let site = Site::new();
    let url = other_url("amqp").map(|url| format!("backends.amqp.url = {url:?}")).unwrap_or_default();
    for file in ["mq.toml", "target.toml"] {
        site.write(file, &format!("backend = 'amqp'\nprefix = '{}'\n{url}", unique_prefix()));
    }
    assert_replays(&site, version, "cli/broker.txt");
    let agent = anymq::Agent::new("helper").with_version("1").topic();
    site.remove_topics("mq.toml", &["t", "echo", "run", &agent], &["g", "default"]);
    site.remove_topics("target.toml", &["t"], &["g"]);
}

#[test]
fn commands_without_a_broker_do_as_released() {
    assert_replays(&Site::new(), Version::Today, "cli/local.txt");
}

#[test]
fn commands_on_a_broker_do_as_released() {
    replay_on_a_broker(Version::Today);
}

#[test]
#[ignore = "integration/soak runs it, with the released command"]
fn the_sessions_are_those_of_the_release() {
    assert_replays(&Site::new(), Version::Released, "cli/local.txt");
    replay_on_a_broker(Version::Released);
}

#[test]
fn another_status_key_type_or_line_is_found_and_a_new_key_passes() {
    let session = r#"
$ exit 1
[2]
$ echo '{"a": {"c": 1}}'
{"a": {"b": 1}}
$ echo '{"a": "1"}'
{"a": "<number>"}
$ echo one
two
$ true
one
$ echo '{"a": 1, "b": 2}'
{"a": "<number>"}
"#;
    let differences = replay(&Site::new(), Version::Today, session);
    let reasons: Vec<_> = differences.iter().filter_map(|difference| difference.lines().nth(1)).collect();
    assert_eq!(
        reasons,
        [
            "the status is Some(1), not 2: ",
            "the key .a.b is missing",
            r#".a is "1", not "<number>""#,
            r#"expected "two", and got "one""#,
            r#"expected 1 lines, and got """#,
        ]
    );
}
