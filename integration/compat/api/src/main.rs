//! Compares the public API of the published crates with the release's. `integration/compat/api/run` starts it.
//!
//! A crate's API is a list of lines, each of which states one thing that a program may rely on.

mod compare;
mod features;
mod items;
mod json;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, error::Error, fs, io, path::Path, process::ExitCode};

use serde_json::Value;

use crate::{
    compare::Lines,
    json::{elements, text},
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str =
    "usage: cargo metadata --no-deps | anymq-api-check check|freeze RUSTDOC_FOLDER LISTS_FOLDER";

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [verb, docs, lists] = &arguments[..] else { return Err(USAGE.into()) };
    let metadata: Value = serde_json::from_reader(io::stdin().lock())?;
    let today = published_crates(&metadata, Path::new(docs))?;
    match verb.as_str() {
        "check" => check(&today, Path::new(lists)),
        "freeze" => freeze(&today, Path::new(lists)),
        _ => Err(USAGE.into()),
    }
}

/// The API of each crate that may be published, by its name.
fn published_crates(metadata: &Value, docs: &Path) -> Result<BTreeMap<String, Lines>> {
    let mut crates = BTreeMap::new();
    for package in elements(&metadata["packages"]).filter(|package| package["publish"].is_null()) {
        let mut lines = features::list(package);
        for library in elements(&package["targets"]).filter(|target| target["kind"][0] == "lib") {
            let json = docs.join(format!("{}.json", text(&library["name"])));
            lines.extend(items::list(&json).map_err(|error| format!("{}: {error}", json.display()))?);
        }
        crates.insert(text(&package["name"]).to_owned(), lines);
    }
    Ok(crates)
}

fn check(today: &BTreeMap<String, Lines>, lists: &Path) -> Result<()> {
    let released = read_lists(lists)?;
    let mut count = 0;
    for (name, released) in &released {
        let breaks = match today.get(name) {
            Some(today) => compare::breaks(released, today),
            None => vec!["the crate is gone, or is not published".into()],
        };
        for one in &breaks {
            println!("{name}: {one}");
        }
        count += breaks.len();
    }
    if count > 0 {
        return Err(
            format!("the above breaks the released API in {count} place(s); add, and do not change").into()
        );
    }
    let lines: usize = released.values().map(Lines::len).sum();
    println!("all {lines} lines of the released API of {} crates hold", released.len());
    Ok(())
}

fn read_lists(folder: &Path) -> Result<BTreeMap<String, Lines>> {
    let mut lists = BTreeMap::new();
    for entry in fs::read_dir(folder).map_err(|error| format!("{}: {error}", folder.display()))? {
        let path = entry?.path();
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        lists.insert(name, fs::read_to_string(&path)?.lines().map(String::from).collect());
    }
    if lists.is_empty() {
        return Err(format!("{} holds no list", folder.display()).into());
    }
    Ok(lists)
}

fn freeze(today: &BTreeMap<String, Lines>, lists: &Path) -> Result<()> {
    for (name, lines) in today {
        let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
        fs::write(lists.join(format!("{name}.txt")), text)?;
    }
    Ok(())
}
