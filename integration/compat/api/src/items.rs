//! The lines for a crate's public items, from its rustdoc JSON. rustdoc leaves out what is private or hidden.

use std::{collections::HashMap, error::Error, fs, path::Path};

use public_api::{Builder, PublicItem, tokens::Token};
use serde_json::Value;

use crate::{
    compare::{self, Lines},
    json::{elements, text},
};

/// Traits whose loss breaks nothing: `Drop`, and those that a program on stable Rust cannot name.
const IGNORED_TRAITS: [&str; 5] = ["Drop", "Freeze", "StructuralPartialEq", "TrivialClone", "UnsafeUnpin"];

/// The signature of each item, and what else a program may rely on that no signature shows.
pub(crate) fn list(json: &Path) -> Result<Lines, Box<dyn Error>> {
    let api = Builder::from_rustdoc_json(json).omit_blanket_impls(true).sorted(false).build()?;
    let docs = Docs(serde_json::from_str(&fs::read_to_string(json)?)?);
    let by_id: HashMap<u32, &PublicItem> = api.items().map(|item| (item.id().0, item)).collect();
    let is_hidden = |id: &Value| {
        let is_foreign = docs.0["paths"][id.to_string()]["crate_id"].as_u64().is_some_and(|krate| krate != 0);
        !is_foreign && !by_id.keys().any(|&public| *id == public)
    };
    let mut lines = Lines::new();
    for item in api.items() {
        let (kind, details) = docs.kind_and_details(item.id().0);
        let parent = item.parent_id().map(|id| (by_id[&id.0], docs.kind_and_details(id.0)));
        match (kind, parent) {
            ("impl", _) => {
                if is_usable_trait_impl(details) && !is_hidden(&details["trait"]["id"]) {
                    lines.insert(signature(item, false));
                }
            }
            // The trait fixes the other signatures of its impls.
            (_, Some((_, ("impl", block)))) if !block["trait"].is_null() => {
                if kind == "assoc_type" {
                    lines.insert(signature(item, false));
                }
            }
            // A method is also subject to the bounds of its block.
            (_, Some((header, ("impl", block)))) if elements(&block["generics"]["params"]).count() > 0 => {
                lines.insert(format!("{} in {}", signature(item, false), signature(header, false)));
            }
            ("struct" | "enum" | "union" | "trait" | "type_alias", _) => {
                lines.insert(without_private_tuple(&signature(item, true)).to_owned());
                lines.extend(docs.shape(item));
            }
            ("variant", _) => {
                lines.insert(signature(item, false));
                lines.extend(docs.shape(item));
            }
            ("use", _) => {
                lines.insert(format!("{item}: {}", docs.origin(details)));
            }
            _ => {
                lines.insert(signature(item, false));
            }
        }
    }
    Ok(lines)
}

fn is_usable_trait_impl(block: &Value) -> bool {
    let Some(path) = block["trait"]["path"].as_str() else { return false };
    let name = path.rsplit("::").next().unwrap_or(path);
    block["is_negative"] == false && !IGNORED_TRAITS.contains(&name)
}

/// The item as text, with each type under its [`short_path`]. If the item is itself a type, its own path stays whole.
fn signature(item: &PublicItem, is_type: bool) -> String {
    let mut line = String::new();
    let mut path: Vec<&str> = Vec::new();
    let mut keep_whole = is_type;
    let mut tokens = item.tokens().peekable();
    while let Some(token) = tokens.next() {
        if matches!(token, Token::Identifier(_)) && tokens.next_if(|next| next.text() == "::").is_some() {
            path.push(token.text());
            continue;
        }
        path.push(token.text());
        if matches!(token, Token::Type(_)) && !std::mem::take(&mut keep_whole) {
            line += &short_path(&path);
        } else {
            line += &path.join("::");
        }
        path.clear();
    }
    line
}

/// `struct S(_, _)` shows how many private fields it has, which may change.
fn without_private_tuple(line: &str) -> &str {
    match line.rsplit_once('(') {
        Some((head, fields)) if fields.chars().all(|c| "_, )".contains(c)) && fields.contains('_') => head,
        _ => line,
    }
}

/// A path without the modules in which the item happens to be defined, so that it can move among them.
fn short_path(path: &[&str]) -> String {
    match path {
        ["std" | "core" | "alloc", module, .., name] => format!("std::{module}::{name}"),
        [krate, .., name] => format!("{krate}::{name}"),
        _ => path.concat(),
    }
}

/// The rustdoc JSON of a crate.
struct Docs(Value);

impl Docs {
    fn item(&self, id: impl ToString) -> &Value {
        &self.0["index"][id.to_string()]
    }

    fn kind_and_details(&self, id: impl ToString) -> (&str, &Value) {
        match self.item(id)["inner"].as_object().and_then(|inner| inner.iter().next()) {
            Some((kind, details)) => (kind, details),
            None => ("", &Value::Null),
        }
    }

    /// What a re-export from another crate stands for.
    fn origin(&self, import: &Value) -> String {
        let path: Vec<_> = elements(&self.0["paths"][import["id"].to_string()]["path"]).map(text).collect();
        short_path(&path)
    }

    /// Lines for the ways in which an addition to this item would break a program.
    fn shape(&self, item: &PublicItem) -> Vec<String> {
        let id = item.id().0;
        let name = own_path(item);
        let is_exhaustive = elements(&self.item(id)["attrs"]).all(|attribute| attribute != "non_exhaustive");
        match self.kind_and_details(id) {
            ("trait", details) => self.trait_shape(&name, details),
            ("enum", details) if is_exhaustive && details["has_stripped_variants"] == false => {
                vec![format!("exhaustive {name}: {}", self.names(&details["variants"]))]
            }
            ("struct" | "variant", details) if is_exhaustive => self
                .literal(&details["kind"])
                .map(|form| format!("literal {name}: {form}"))
                .into_iter()
                .collect(),
            _ => Vec::new(),
        }
    }

    fn trait_shape(&self, name: &str, details: &Value) -> Vec<String> {
        let mut lines = vec![compare::implementable(name)];
        if details["is_dyn_compatible"] == true {
            lines.push(format!("dyn {name}"));
        }
        for id in elements(&details["items"]) {
            let has_default = match self.kind_and_details(id) {
                ("function", function) => function["has_body"] == true,
                ("assoc_const", constant) => !constant["value"].is_null(),
                _ => false,
            };
            if !has_default {
                lines.push(compare::required(name, text(&self.item(id)["name"])));
            }
        }
        lines
    }

    /// How a program writes a value of a struct or a variant, if it can. A tuple's signature shows that already.
    fn literal(&self, kind: &Value) -> Option<String> {
        if kind == "unit" || kind == "plain" {
            return Some("no fields".into());
        }
        let braced = kind.get("plain").or(kind.get("struct"))?;
        (braced["has_stripped_fields"] == false).then(|| format!("{{ {} }}", self.names(&braced["fields"])))
    }

    fn names(&self, ids: &Value) -> String {
        let mut names: Vec<_> = elements(ids).map(|id| text(&self.item(id)["name"])).collect();
        names.sort_unstable();
        names.join(", ")
    }
}

/// The public path of the item itself.
fn own_path(item: &PublicItem) -> String {
    let in_path =
        |token: &&Token| matches!(token, Token::Identifier(_) | Token::Type(_)) || token.text() == "::";
    item.tokens().skip_while(|token| !in_path(token)).take_while(in_path).map(Token::text).collect()
}
