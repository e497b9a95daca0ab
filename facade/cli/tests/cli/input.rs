//! What `publish` makes of its stdin.

use std::io::{self, Read};

use crate::Folder;

const GOOD: &str = "{\"payload\": 1}\n";

#[test]
fn a_blank_line_is_a_message_with_lines_and_is_skipped_with_jsonl() {
    let (folder, text) = (Folder::memory(), format!("{GOOD}\n \t\r\n{}", GOOD.trim()));
    folder.pipe(&["publish", "t", "--lines"], text.as_bytes()).ends(0, &["published 4 messages"]);
    folder.pipe(&["publish", "t", "--jsonl"], text.as_bytes()).ends(0, &["published 2 messages"]);
    folder.run(&["publish", "t", "--lines"]).ends(0, &["published 0 messages"]);
}

#[test]
fn json_lines_are_read_as_windows_saves_them() {
    let text = "\u{feff}{\"payload\": \"订单\"}\r\n{\"payload\": 2}\r\n";
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [text.as_bytes(), &utf16] {
        let joined = [file, file].concat();
        Folder::memory().pipe(&["publish", "t", "--jsonl"], &joined[..]).ends(0, &["published 4 messages"]);
    }
}

#[test]
fn a_bad_line_gives_its_number_its_fault_and_how_many_were_confirmed() {
    let large = format!("{{\"payload_text\": \"{}\"}}", "x".repeat(2000));
    let deep = format!("{{\"headers\": {{\"a\": {}", "[".repeat(5000));
    for (line, why) in [
        (&b"hello"[..], "--lines"),
        (b"{\"paylod\": 1}", "unknown field `paylod`"),
        (b"{\"payload\": ", "at column 12"),
        (b"{\"payload_text\": \"\xe9\"}", "not UTF-8"),
        (b"{\"priority\": 10}", "priority 10"),
        (b"{\"ttl_ms\": 5, \"delay_ms\": 60000}", "delay"),
        (large.as_bytes(), "send a reference"),
        (deep.as_bytes(), "not a message"),
    ] {
        let input = [GOOD.repeat(1500).as_bytes(), b"\n", line, b"\n", GOOD.as_bytes()].concat();
        Folder::with_config("backend = 'memory'\nlimits.payload = '1KB'")
            .pipe(&["publish", "t", "--jsonl"], &input[..])
            .ends(1, &["line 1502: ", why, "1500 messages confirmed before line 1502"]);
    }
}

#[test]
fn endless_input_is_refused_once_it_is_over_the_limit() {
    let endless = || GOOD.as_bytes().chain(io::repeat(b'x'));
    let folder = Folder::memory();
    for mode in ["--lines", "--jsonl"] {
        folder
            .pipe(&["publish", "t", mode], endless())
            .ends(1, &["line 2: ", "reference", "1 message confirmed"]);
    }
    folder.pipe(&["publish", "t"], endless()).ends(1, &["900000 bytes", "reference"]);
    folder.pipe(&["invoke", "t", "-"], endless()).ends(1, &["900000 bytes"]);
}

#[test]
fn a_payload_may_be_as_large_as_the_limit_and_no_larger() {
    let folder = Folder::with_config("backend = 'memory'\nlimits.payload = '4B'");
    folder.run(&["publish", "t", "1234"]).ends(0, &[]);
    folder.pipe(&["publish", "t"], &b"1234"[..]).ends(0, &[]);
    folder.pipe(&["publish", "t", "--lines"], &b"1234\r\n"[..]).ends(0, &[]);
    folder.run(&["publish", "t", "12345"]).ends(1, &["limits.payload"]);
    folder.pipe(&["publish", "t"], &b"1234\n"[..]).ends(1, &["limits.payload"]);
}

#[test]
fn an_error_names_the_line_and_the_field_and_quotes_little_on_one_line() {
    let huge = format!("{{\"priority\": \"{}\"}}", "x".repeat(4000));
    for (line, field) in [(huge.as_str(), "`priority`"), (r#"{"a\nerror: forged": 1}"#, "unknown field")] {
        let ended = Folder::memory().pipe(&["publish", "t", "--jsonl"], format!("{GOOD}{line}").as_bytes());
        let stderr = ended.stderr.clone();
        ended.ends(1, &["line 2", field]);
        assert!(
            stderr.len() < 700 && stderr.lines().all(|line| !line.starts_with("error: forged")),
            "{stderr}"
        );
    }
}
