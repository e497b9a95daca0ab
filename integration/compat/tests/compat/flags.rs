//! The commands, arguments and options that `anymq -h` lists.

use std::{collections::BTreeSet, env, fs};

use crate::site::{Site, Version, released};

type Lines = BTreeSet<String>;

/// Lines for a command and all below it, each of which states one thing that a script may rely on.
fn describe(command: &str, help_of: &impl Fn(&str) -> String) -> Lines {
    let mut lines = Lines::from([command.to_owned()]);
    let mut arguments = 0;
    for (heading, entry) in entries(&help_of(command)) {
        let (head, description) = entry.split_once("  ").unwrap_or((&entry, ""));
        let subject = if heading == "Commands:" {
            if head != "help" {
                lines.extend(describe(&format!("{command} {head}"), help_of));
            }
            continue;
        } else if head.starts_with('-') {
            let (short, long) = head.split_once(", ").unwrap_or(("", head));
            let (name, value) = long.split_once(' ').unwrap_or((long, ""));
            let takes = if value.starts_with('<') { "takes a value" } else { "stands alone" };
            lines.insert(format!("{command} {name} {takes}"));
            if !short.is_empty() {
                lines.insert(format!("{command} {name} is also {short}"));
            }
            format!("{command} {name}")
        } else if head.starts_with(['<', '[']) {
            arguments += 1;
            lines.insert(format!("{command} argument {arguments}"));
            format!("{command} argument {arguments}")
        } else {
            continue;
        };
        // A default of several words is a description, which may be reworded.
        if let Some(default) = note(description, "default").filter(|default| !default.contains(' ')) {
            lines.insert(format!("{subject} defaults to {default}"));
        }
        for value in note(description, "possible values").into_iter().flat_map(|values| values.split(", ")) {
            lines.insert(format!("{subject} may be {value}"));
        }
    }
    lines
}

/// Each indented entry of a help text, on one line, with the heading that it stands under.
fn entries(help: &str) -> Vec<(String, String)> {
    let mut entries: Vec<(String, String)> = Vec::new();
    let mut heading = "";
    for line in help.lines().filter(|line| !line.trim().is_empty()) {
        let text = line.trim();
        match (line.len() - line.trim_start().len(), entries.last_mut()) {
            (0, _) => heading = text,
            (1..=6, _) => entries.push((heading.into(), text.into())),
            (_, Some((_, entry))) => {
                // Two spaces part the head from the description, which may start on the next line.
                let gap = if entry.contains("  ") { " " } else { "  " };
                entry.extend([gap, text]);
            }
            (_, None) => {}
        }
    }
    entries
}

/// The text in `[label: text]`.
fn note<'a>(description: &'a str, label: &str) -> Option<&'a str> {
    let (_, rest) = description.split_once(&format!("[{label}: "))?;
    Some(rest.split_once(']')?.0)
}

fn describe_binary(version: Version) -> Lines {
    let site = Site::new();
    describe("anymq", &|command| site.run(version, &format!("{command} -h")))
}

fn frozen() -> Lines {
    fs::read_to_string(released("cli/flags.txt")).unwrap().lines().map(String::from).collect()
}

#[test]
fn every_released_command_and_flag_is_still_there() {
    let today = describe_binary(Version::Today);
    if env::var_os("ANYMQ_FREEZE_FLAGS").is_some() {
        let text: String = today.iter().flat_map(|line| [line, "\n"]).collect();
        fs::write(released("cli/flags.txt"), text).unwrap();
    }
    let lost: Vec<_> = frozen().difference(&today).cloned().collect();
    assert!(lost.is_empty(), "this was true of the release, and must stay true:\n{}", lost.join("\n"));
}

#[test]
#[ignore = "integration/soak runs it, with the released command"]
fn the_list_is_that_of_the_release() {
    assert_eq!(describe_binary(Version::Released), frozen());
}

#[test]
fn each_change_to_a_flag_is_found_and_an_addition_passes() {
    const HELP: &str = "\
Arguments:
  <SHELL>  The shell [possible values: bash, zsh]

Options:
  -n, --count <N>  How many, in words that run over the line [default:
                   1]
      --json       Print JSON
";
    let lost = |from: &str, to: &str| {
        let after = describe("x", &|_| HELP.replace(from, to));
        describe("x", &|_| HELP.into()).difference(&after).cloned().collect::<Vec<_>>()
    };
    assert_eq!(lost("--json", "--jsonl"), ["x --json stands alone"]);
    assert_eq!(lost("--json", "--json <STYLE>"), ["x --json stands alone"]);
    assert_eq!(lost("-n,", "-c,"), ["x --count is also -n"]);
    assert_eq!(lost("1]", "2]"), ["x --count defaults to 1"]);
    assert_eq!(lost(", zsh", ""), ["x argument 1 may be zsh"]);
    assert_eq!(lost("      --json       Print", "      --all\n  -j, --json\n          Write"), [""; 0]);
}
