//! Which differences between two lists break a program.

use std::collections::BTreeSet;

/// The API of one crate.
pub(crate) type Lines = BTreeSet<String>;

const IMPLEMENTABLE: &str = "implementable ";
const REQUIRED: &str = "required ";

/// The line that says that a trait exists.
pub(crate) fn implementable(name: &str) -> String {
    format!("{IMPLEMENTABLE}{name}")
}

/// The line for a trait's item that has no default. Unlike any other line, it may go and may not be added.
pub(crate) fn required(name: &str, item: &str) -> String {
    format!("{REQUIRED}{name}::{item}")
}

/// Describes each difference that breaks a program written against `released`.
pub(crate) fn breaks(released: &Lines, today: &Lines) -> Vec<String> {
    let mut breaks = Vec::new();
    for line in released.difference(today).filter(|line| !line.starts_with(REQUIRED)) {
        let mut text = format!("gone or changed: {line}");
        for successor in today.difference(released).filter(|new| subject(new) == subject(line)) {
            text += &format!("\n    today: {successor}");
        }
        breaks.push(text);
    }
    for item in today.difference(released).filter_map(|line| line.strip_prefix(REQUIRED)) {
        if let Some((name, _)) = item.rsplit_once("::")
            && released.contains(&implementable(name))
        {
            breaks.push(format!("outside implementations lack {item}; give it a default"));
        }
    }
    breaks
}

/// The start of a line, up to its parameters or its type.
fn subject(line: &str) -> &str {
    line.split('(').next().and_then(|head| head.split(": ").next()).unwrap_or(line)
}
