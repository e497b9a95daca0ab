//! Which configuration is read, and `init`.

use std::io;

use anymq::MessageQueueConfig;

use crate::{Folder, Ran};

#[test]
fn an_option_wins_over_the_variable_and_that_over_the_usual_file() {
    let folder = Folder::with_config("backend = 'usual'");
    folder.write("variable.toml", "backend = 'variable'");
    folder.write("option.toml", "backend = 'option'");
    let with_variable = |args, path| Ran::of(folder.command(args).env("ANYMQ_CONFIG", path), io::empty());
    with_variable(&["check"], "").ends(2, &["unknown backend \"usual\""]);
    with_variable(&["check"], "variable.toml").ends(2, &["unknown backend \"variable\""]);
    with_variable(&["--config", "option.toml", "check"], "variable.toml")
        .ends(2, &["unknown backend \"option\""]);
    assert_eq!(
        with_variable(&["check", "--json", "--backend", "Memory"], "variable.toml").json()["backend"],
        "memory"
    );
}

#[test]
fn without_a_file_the_environment_applies() {
    let ran =
        Ran::of(Folder::new().command(&["check", "--json"]).env("ANYMQ_BACKEND", "memory"), io::empty());
    assert_eq!(ran.json()["backend"], "memory");
}

#[test]
fn the_environment_sets_the_prefix_and_whether_topics_are_created() {
    let folder = Folder::memory();
    let mut command = folder.command(&["publish", "t", "x"]);
    command.env("ANYMQ_PREFIX", "test").env("ANYMQ_CREATE_TOPICS", "false");
    Ran::of(&mut command, io::empty()).ends(1, &["topic 'test.t' does not exist"]);
}

#[test]
fn declared_groups_are_read_and_their_mistakes_named() {
    let declare = |tables: &str| {
        Folder::with_config(&format!("backend = 'memory'\n{tables}")).run(&["declare", "--all"])
    };
    declare("[topics.'a.b'.declare]\nkafka = {}\nbilling.ordered = true")
        .ends(0, &["'kafka' of topic 'a.b'", "'billing'"]);
    declare("").ends(2, &["declares no group"]);
    declare("[topics.a.b.declare]\ng = {}").ends(2, &["in quotes"]);
    declare("[topics.a.decalre]\ng = {}").ends(2, &["did you mean `declare`"]);
    declare("[topics.a.declare]\ng = { orderd = true }").ends(2, &["`ordered`"]);
    declare("[topics.a.declare]\n'a b' = {}").ends(2, &["not a valid group name"]);
}

#[test]
fn a_bad_configuration_is_status_2() {
    Folder::memory().run(&["check", "--config", "missing.toml"]).ends(2, &["missing.toml"]);
    Folder::with_config("bakend = 'memory'").run(&["check"]).ends(2, &["mq.toml", "`backend`"]);
    Folder::with_config("backend = 'memory'\nrequire = ['durability']")
        .run(&["check"])
        .ends(2, &["durability"]);
}

#[cfg(any(feature = "amqp", feature = "full"))]
#[test]
fn a_broker_that_does_not_answer_is_status_1_and_its_password_is_not_shown() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let toml = format!(
        "backend = 'amqp'\ntimeouts.connect = '300ms'\nbackends.amqp.url = 'amqp://u:s3cret@{address}'"
    );
    let ran = Folder::with_config(&toml).run(&["-v", "publish", "t", "x"]).ends(1, &["backends.amqp.url"]);
    assert!(!ran.stderr.contains("s3cret"), "{ran:#?}");
}

#[test]
fn init_writes_a_file_that_works_and_replaces_none_unasked() {
    let folder = Folder::new();
    folder.run(&["init", "--backend", "kafak"]).ends(2, &["kafka"]);
    folder.run(&["init", "--backend", "memory"]).ends(0, &["mq.toml"]);
    folder.run(&["init"]).ends(1, &["exists already", "--force"]);
    assert_eq!(folder.run(&["check", "--json"]).json()["backend"], "memory");
    folder.run(&["init", "--force", "--backend", "RabbitMQ"]).ends(0, &[]);
    assert_eq!(folder.read("mq.toml").parse::<MessageQueueConfig>().unwrap().backend(), "amqp");
}

#[test]
fn the_keys_that_init_comments_out_are_valid_and_show_the_default_limits() {
    let folder = Folder::new();
    folder.run(&["init", "--config", "other.toml"]).ends(0, &[]);
    let uncomment = |line: &str| {
        let setting = line.strip_prefix("# ").filter(|rest| rest.split(' ').nth(1) == Some("="));
        format!("{}\n", setting.unwrap_or(line))
    };
    let config: MessageQueueConfig =
        folder.read("other.toml").lines().map(uncomment).collect::<String>().parse().unwrap();
    let default = MessageQueueConfig::default();
    assert_eq!((config.app_id(), config.prefix()), (Some("order-service"), Some("staging")));
    assert_eq!((config.max_payload(), config.max_headers()), (default.max_payload(), default.max_headers()));
}
