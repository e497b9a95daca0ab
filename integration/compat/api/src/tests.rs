//! Small crates before and after a change, each put through rustdoc.

use std::{
    fs,
    process::{self, Command},
    sync::atomic::{AtomicUsize, Ordering},
};

use serde_json::json;

use crate::{
    compare::{self, Lines},
    features, items,
};

fn api(source: &str) -> Lines {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let name = format!("anymq-api-{}-{}", process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
    let folder = std::env::temp_dir().join(name);
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("sample.rs"), source).unwrap();
    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/rustdoc-json"))
        .args(["--edition=2024", "--out-dir=.", "sample.rs"])
        .current_dir(&folder)
        .output()
        .unwrap();
    let lines = items::list(&folder.join("sample.json"));
    fs::remove_dir_all(folder).unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    lines.unwrap()
}

#[track_caller]
fn assert_breaks(before: &str, after: &str, says: &str) {
    let report = compare::breaks(&api(before), &api(after)).join("\n");
    assert!(report.contains(says), "{after:?} gave {report:?}");
}

#[track_caller]
fn assert_passes(before: &str, after: &str) {
    assert_eq!(compare::breaks(&api(before), &api(after)), [""; 0]);
}

#[test]
fn an_item_that_is_renamed_hidden_or_at_another_public_path_breaks() {
    assert_breaks("pub fn f() {}", "pub fn g() {}", "pub fn sample::f()");
    assert_breaks("pub fn f() {}", "#[doc(hidden)] pub fn f() {}", "pub fn sample::f()");
    assert_breaks("pub mod m { pub struct S; }", "pub mod m {} pub struct S;", "pub struct sample::m::S");
}

#[test]
fn a_changed_parameter_result_or_bound_breaks() {
    assert_breaks("pub fn f(_: u8) {}", "pub fn f(_: u16) {}", "today: pub fn sample::f(u16)");
    assert_breaks("pub fn f() -> u8 { 0 }", "pub fn f() -> i8 { 0 }", "sample::f() -> u8");
    assert_breaks("pub fn f<T>(_: T) {}", "pub fn f<T: Send>(_: T) {}", "sample::f<T>(T)");
    assert_breaks(
        "pub struct S<T>(T); impl<T> S<T> { pub fn f() {} pub fn g() {} }",
        "pub struct S<T>(T); impl<T> S<T> { pub fn f() {} } impl<T: Send> S<T> { pub fn g() {} }",
        "::g()",
    );
}

#[test]
fn a_re_export_of_something_else_breaks() {
    assert_breaks("pub use std::io::Error;", "pub use std::fmt::Error;", "sample::Error: std::io::Error");
}

#[test]
fn a_trait_that_asks_more_of_its_implementations_breaks() {
    let before = "pub trait T { fn f(&self) {} }";
    assert_breaks(before, "pub trait T { fn f(&self) {} fn g(&self); }", "lack sample::T::g");
    assert_breaks(before, "pub trait T { fn f(&self); }", "lack sample::T::f");
    assert_breaks(before, "pub trait T: Send { fn f(&self) {} }", "pub trait sample::T");
    assert_breaks(before, "pub trait T { fn f(&self) {} fn g<A>(&self) {} }", "dyn sample::T");
}

#[test]
fn a_lost_trait_breaks() {
    assert_breaks("pub struct S(u8);", "pub struct S(std::rc::Rc<u8>);", "Send for sample::S");
    assert_breaks("#[derive(Clone)] pub struct S;", "pub struct S;", "Clone for sample::S");
}

#[test]
fn an_addition_to_an_exhaustive_type_breaks() {
    assert_breaks("pub enum E { A }", "pub enum E { A, B }", "exhaustive sample::E: A");
    assert_breaks("pub enum E { A { a: u8 } }", "pub enum E { A { a: u8, b: u8 } }", "literal sample::E::A");
    assert_breaks("pub struct S { pub a: u8 }", "pub struct S { pub a: u8, b: u8 }", "literal sample::S");
    assert_breaks("pub struct S;", "pub struct S { a: u8 }", "literal sample::S");
}

#[test]
fn other_additions_pass() {
    assert_passes(
        "pub trait T { fn f(&self); }
         #[non_exhaustive] pub enum E { A }
         pub struct S { a: *const u8 }",
        "pub trait T { fn f(&self) {} fn g(&self) {} }
         pub trait New { fn f(&self); }
         #[non_exhaustive] pub enum E { A, B }
         #[derive(Clone)] pub struct S { a: u8, b: u8 }
         impl S { pub fn new() {} }",
    );
}

#[test]
fn moves_among_private_modules_and_changes_to_hidden_items_pass() {
    assert_passes(
        "mod a { pub struct S(u8); impl S { pub fn f(old: S) {} pub fn g() {} } }
         pub use a::S;
         #[doc(hidden)] pub mod hidden { pub use crate::d::T; }
         mod d { pub trait T {} impl T for crate::S {} }",
        "pub mod toolkit { mod b { pub struct S { a: u8 } } pub use b::S; }
         mod c { impl crate::S { pub fn f(new: crate::S) {} } }
         impl S { pub fn g() {} }
         pub use toolkit::S;",
    );
}

#[test]
fn a_feature_may_be_added_and_may_neither_go_nor_enable_less() {
    let list = |features| features::list(&json!({ "features": features }));
    let released = list(json!({ "default": ["a"], "a": ["dep:x"], "b": [] }));
    let breaks = |features| compare::breaks(&released, &list(features));
    assert_eq!(breaks(json!({ "default": ["c"], "a": [], "b": [], "c": ["a"] })), [""; 0]);
    assert_eq!(breaks(json!({ "default": ["a"], "a": [] })), ["gone or changed: feature b"]);
    assert_eq!(
        breaks(json!({ "default": [], "a": [], "b": [] })),
        ["gone or changed: feature default enables a"]
    );
}
