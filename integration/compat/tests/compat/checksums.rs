//! Nothing in `released/` is edited, added or removed between releases.

use std::{fs, path::Path, process::Command};

use crate::site::{Site, released};

/// The same command as in docs/compatibility.md.
const SUM_ALL: &str = "find . -type f ! -name SHA256SUMS | LC_ALL=C sort | xargs sha256sum";

fn shell(folder: &Path, line: &str) -> String {
    let output = Command::new("sh").args(["-c", line]).current_dir(folder).output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

/// How the files differ from their `SHA256SUMS`.
fn differences(folder: &Path) -> String {
    shell(folder, &format!("{SUM_ALL} | diff SHA256SUMS -"))
}

#[test]
fn the_released_files_are_unchanged() {
    let differences = differences(&released(""));
    assert!(differences.is_empty(), "restore these files, and change the code instead:\n{differences}");
}

#[test]
fn an_edited_or_removed_file_is_found() {
    let site = Site::new();
    site.write("a.rs", "fn main() {}");
    site.write("SHA256SUMS", &shell(&site.path(""), SUM_ALL));
    assert_eq!(differences(&site.path("")), "");
    site.write("a.rs", "fn main() {}\n");
    assert!(differences(&site.path("")).contains("a.rs"));
    fs::remove_file(site.path("a.rs")).unwrap();
    assert!(differences(&site.path("")).contains("a.rs"));
}
