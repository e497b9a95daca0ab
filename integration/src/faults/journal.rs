//! A file to which the handlers of all processes append their attempts. It puts them in one order, and keeps those of
//! a process that is killed.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    path::Path,
};

use serde::{Deserialize, Serialize};

use super::names::{Group, Id};

/// One run of a handler.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Attempt {
    pub(super) id: Id,
    pub(super) group: Group,
    pub(super) member: u32,
    pub(super) at_ms: u64,
    pub(super) succeeded: bool,
}

#[derive(Debug)]
pub(super) struct Writer(File);

impl Writer {
    pub(super) fn open(path: &Path) -> Self {
        Self(File::options().append(true).open(path).expect("the journal exists"))
    }

    pub(super) fn append(&self, attempt: &Attempt) {
        // A kill can cut a write short, so each record also ends the line before it.
        let line = format!("\n{}\n", serde_json::to_string(attempt).expect("it has only plain fields"));
        (&self.0).write_all(line.as_bytes()).expect("the journal is writable");
    }
}

#[derive(Debug)]
pub(super) struct Reader {
    file: BufReader<File>,
    line: String,
}

impl Reader {
    pub(super) fn open(path: &Path) -> Self {
        Self { file: BufReader::new(File::open(path).expect("the journal exists")), line: String::new() }
    }

    /// The next attempt, if one has been written.
    pub(super) fn next(&mut self) -> Option<Attempt> {
        loop {
            self.file.read_line(&mut self.line).expect("the journal is readable");
            if !self.line.ends_with('\n') {
                return None;
            }
            // The handler of a record that was cut short never returned, so its message comes again.
            if let Ok(attempt) = serde_json::from_str(&std::mem::take(&mut self.line)) {
                return Some(attempt);
            }
        }
    }
}
