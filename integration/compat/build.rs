//! Makes each released program a module of one binary, so that they are linked once.
//!
//! A program's `main` is private and its file may not be edited, so a copy gets a function that calls it. As copies,
//! they are also out of rustfmt's reach.

use std::{env, fs, io, path::Path};

const PROGRAMS: [&str; 4] = ["agent", "orders", "readme", "service"];

const ENTRY: &str =
    "pub(crate) fn call_main() -> std::process::ExitCode { std::process::Termination::report(main()) }";

fn main() -> io::Result<()> {
    let mut modules = String::new();
    for name in PROGRAMS {
        let path = format!("released/programs/{name}.rs");
        println!("cargo::rerun-if-changed={path}");
        modules += &format!("pub(crate) mod {name} {{\n{}\n{ENTRY}\n}}\n", fs::read_to_string(path)?);
    }
    let folder = env::var_os("OUT_DIR").expect("cargo sets it");
    fs::write(Path::new(&folder).join("programs.rs"), modules)
}
