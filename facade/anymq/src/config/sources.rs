//! Reading the file and the environment, and layering them.

use std::path::Path;

use anymq_core::{
    Result,
    engine::{MAX_FILE_BYTES, Sources, excerpt, read_file},
    settings::Section,
};
use figment::{
    Figment,
    providers::{Format, Serialized, Toml},
};
use serde_json::{Value, json};
use toml_parser::{Source, lexer::TokenKind};

use crate::{built_in::canonical, error::bad_option};

/// How deep tables, lists and the parts of a key may nest. Reading them recurses.
const MAX_DEPTH: usize = 32;

pub(super) fn file(path: &Path, variables: Vec<(String, String)>) -> Result<Section> {
    let name = path.display().to_string();
    layer(parse_toml(&read_text(path)?, &name)?, &name, variables)
}

/// UTF-8, or what a byte-order mark says.
fn read_text(path: &Path) -> Result<String> {
    let name = path.display();
    let bytes = read_file(path).map_err(|error| {
        // An address may hold a password.
        if path.to_string_lossy().contains("://") {
            bad_option("expected the path of an `mq.toml`, not a URL; put that in its `backends.<name>.url`")
        } else {
            bad_option(format!("cannot read {name}: {error}; check the path"))
        }
    })?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    match text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
        Some(at) => Err(bad_option(format!(
            "{name}, line {}: this is not UTF-8; save the file as UTF-8",
            line_of(&text, at)
        ))),
        None => Ok(text.into_owned()),
    }
}

pub(super) fn parse_toml(text: &str, name: &str) -> Result<Value> {
    check_limits(text, name)?;
    // The parser's own report quotes the line, which may hold a password.
    Toml::from_str(text).map_err(|error| {
        let line = line_of(text, error.span().map_or(0, |span| span.start));
        let why = match error.message().trim() {
            "" => "a stray character, such as a carriage return without a line feed".into(),
            why => excerpt(why.replace('\n', ", ")),
        };
        bad_option(format!(
            "{name}, line {line}: this is not valid TOML ({why}); lines look like `key = \"text\"`"
        ))
    })
}

fn check_limits(text: &str, name: &str) -> Result<()> {
    if text.len() > MAX_FILE_BYTES {
        return Err(bad_option(format!(
            "{name} is over the limit of {} MiB; shorten it",
            MAX_FILE_BYTES >> 20
        )));
    }
    let mut depth = 0;
    // For each open bracket, the depth at which its entries begin.
    let mut open = Vec::new();
    for token in Source::new(text).lex() {
        match token.kind() {
            TokenKind::Dot => depth += 1,
            TokenKind::LeftCurlyBracket | TokenKind::LeftSquareBracket => {
                depth += 1;
                open.push(depth);
            }
            TokenKind::RightCurlyBracket | TokenKind::RightSquareBracket => _ = open.pop(),
            TokenKind::Comma | TokenKind::Newline => depth = open.last().copied().unwrap_or(0),
            _ => {}
        }
        if depth > MAX_DEPTH {
            let line = line_of(text, token.span().start());
            return Err(bad_option(format!(
                "{name}, line {line}: this is nested over {MAX_DEPTH} deep; no key needs that"
            )));
        }
    }
    Ok(())
}

fn line_of(text: &str, at: usize) -> usize {
    text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1
}

/// The variables that belong to the configuration. The CLI uses other `ANYMQ_` names itself.
pub(super) fn variables() -> Result<Vec<(String, String)>> {
    let ours = |name: &String| {
        name.strip_prefix("ANYMQ_").is_some_and(|key| {
            key.contains("__") || matches!(key, "BACKEND" | "APP_ID" | "PREFIX" | "CREATE_TOPICS")
        })
    };
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok().filter(ours)?, value)))
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| match value.into_string() {
            Ok(value) => Ok((name, value)),
            Err(_) => Err(bad_option(format!("the variable {name} is not UTF-8; set it to text"))),
        })
        .collect()
}

/// Values stay text, so that a password such as `007` is not taken for a number.
pub(super) fn layer(file: Value, name: &str, variables: Vec<(String, String)>) -> Result<Section> {
    let mut sources = Sources::new(name);
    let mut layers = vec![file];
    for (variable, value) in variables {
        let mut path: Vec<_> =
            variable.trim_start_matches("ANYMQ_").split("__").map(str::to_lowercase).collect();
        if path.len() > MAX_DEPTH {
            let variable = excerpt(variable);
            return Err(bad_option(format!(
                "the variable {variable} is nested over {MAX_DEPTH} deep; no key needs that"
            )));
        }
        // The file may know a backend by another of its names.
        if let [table, backend, ..] = &mut path[..]
            && let Some(tables) = layers[0]["backends"].as_object().filter(|_| table == "backends")
            && let Some(written) = tables.keys().find(|written| canonical(written) == canonical(backend))
        {
            backend.clone_from(written);
        }
        layers.push(path.iter().rev().fold(Value::String(value), |inner, key| json!({ key: inner })));
        sources.add_variable(path, variable);
    }
    Ok(sources.into_section(merge(layers)?))
}

/// Later layers win, key by key.
pub(super) fn merge(layers: impl IntoIterator<Item = Value>) -> Result<Value> {
    let figment = layers.into_iter().map(Serialized::defaults).fold(Figment::new(), Figment::merge);
    figment.extract().map_err(|error| bad_option(format!("the configuration cannot be read: {}", error.kind)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::MessageQueueConfig;

    fn load(toml: &str, variables: &[(&str, &str)]) -> Result<MessageQueueConfig> {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        MessageQueueConfig::read(layer(parse_toml(toml, "mq.toml")?, "mq.toml", variables)?)
    }

    #[test]
    fn variables_win_over_the_file_and_keep_its_other_keys() {
        let toml = "backend = 'amqp'\n[limits]\npayload = '1KiB'\nprefetch = 5\n[backends.kafka]\nurl = 'a'";
        let variables = [
            ("ANYMQ_BACKEND", "Kafka"),
            ("ANYMQ_LIMITS__PREFETCH", "7"),
            ("ANYMQ_BACKENDS__KAFKA__PASSWORD", "007"),
        ];
        let config = load(toml, &variables).unwrap();
        assert_eq!((config.backend(), config.max_payload(), config.limits().prefetch()), ("kafka", 1024, 7));
        let table: Value = config.settings("test").unwrap().backend().parse().unwrap();
        assert_eq!(table, json!({"url": "a", "password": "007"}));
    }

    #[test]
    fn a_variable_finds_the_table_of_a_backend_under_its_alias() {
        let toml = "backend = 'amqp'\n[backends.rabbitmq]\nurl = 'a'\nusername = 'u'";
        let config = load(toml, &[("ANYMQ_BACKENDS__AMQP__URL", "b")]).unwrap();
        let table: Value = config.settings("test").unwrap().backend().parse().unwrap();
        assert_eq!(table, json!({"url": "b", "username": "u"}));
    }

    #[test]
    fn input_beyond_the_limits_is_refused_in_one_short_line() {
        let key = ["a"; 70].join(".");
        let deep = format!("{}1{}", format!("{key} = {{ ").repeat(70) + "a = ", " }".repeat(70));
        let long = "x".repeat(1 << 20);
        let variable = format!("ANYMQ_{}", ["A"; 5000].join("__"));
        for (outcome, says) in [
            (load(&deep, &[]), "line 1: this is nested over 32 deep"),
            (load("", &[(&variable, "1")]), "nested over 32 deep"),
            (load(&"#".repeat(9 << 20), &[]), "limit of 8 MiB"),
            (MessageQueueConfig::from_file("/dev/zero"), "limit of 8 MiB"),
            (load(&format!("\"{long}\\n\" = 1"), &[]), "not a known key"),
            (load(&format!("require = ['{long}']"), &[]), "cannot be"),
            (load(&format!("timeouts.call = '{long}'"), &[]), "`timeouts.call`"),
            (load(&format!("{long} = 1\n{long} = 2"), &[]), "line 2"),
        ] {
            let text = outcome.unwrap_err().to_string();
            assert!(text.contains(says) && text.len() < 700 && !text.contains('\n'), "{text:.700}");
        }
        let wide = format!("require = [{}]\n# {deep}\napp_id = '{deep}'", "'delay', ".repeat(100));
        assert!(load(&wide, &[]).is_ok());
    }

    #[test]
    fn an_error_names_the_variable_that_caused_it() {
        let error = load("", &[("ANYMQ_TIMEOUTS__CAL", "1s")]).unwrap_err();
        assert_eq!(
            error.message(),
            "ANYMQ_TIMEOUTS__CAL: `timeouts.cal` is not a known key; did you mean `call`?"
        );
    }
}
