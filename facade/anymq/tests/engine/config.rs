//! `mq.toml` as people write it, and what they are told when it is wrong.

use std::{path::Path, sync::Arc};

use anymq::{Error, ErrorKind, MessageQueueConfig, MessageQueueFactory};
use anymq_core::{Backend, MessageQueue, Settings};

fn load(bytes: impl AsRef<[u8]>) -> anymq::Result<MessageQueueConfig> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("mq.toml"), bytes).unwrap();
    MessageQueueConfig::from_file(folder.path().join("mq.toml"))
}

async fn error_of(toml: &str) -> Error {
    async { MessageQueueFactory::new().create(&load(toml)?).await }.await.unwrap_err()
}

#[test]
fn the_default_backend_is_pulsar_and_names_are_forgiving() {
    assert_eq!((MessageQueueConfig::default().backend(), load("").unwrap().backend()), ("pulsar", "pulsar"));
    for (written, read) in
        [(" Kafka ", "kafka"), ("RabbitMQ", "amqp"), ("fake", "memory"), ("in-memory", "memory")]
    {
        assert_eq!(load(format!("backend = {written:?}")).unwrap().backend(), read);
    }
}

#[test]
fn a_file_reads_the_same_however_it_is_saved() {
    let text = "\u{feff}backend = 'amqp'\r\n\r\n  app_id =  '订单' \r\n[limits]\r\npayload = ' 2 KiB'\r\n[timeouts]\r\ncall = '30 s'";
    let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
    for bytes in [text.into(), text[3..].into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        let config = load(bytes).unwrap();
        assert_eq!((config.backend(), config.app_id(), config.max_payload()), ("amqp", Some("订单"), 2048));
    }
    assert!(load(b"\napp_id = 'caf\xe9'").unwrap_err().message().contains("line 2: this is not UTF-8"));
}

#[test]
fn a_file_that_is_named_must_exist() {
    let error = MessageQueueConfig::load("no/such/mq.toml").unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.message().contains("no/such/mq.toml"), "{error}");
}

#[tokio::test]
async fn a_mistake_is_named_with_its_file_its_key_and_its_mend() {
    for (toml, said) in [
        ("bakend = 'x'", "mq.toml: `bakend` is not a known key; did you mean `backend`?"),
        (
            "[timeouts]\npublsh = '1s'",
            "mq.toml: `timeouts.publsh` is not a known key; did you mean `publish`?",
        ),
        ("[timeouts]\ncall = 30", "`timeouts.call` must be a duration above zero with its unit"),
        ("[timeouts]\ncall = '30'", "`timeouts.call` is \"30\" and must be a duration"),
        ("[limits]\npayload = '1000'", "`limits.payload` is \"1000\" and must be a size"),
        ("[limits]\nprefetch = 0", "`limits.prefetch` must be a whole number above 0"),
        ("[limits]\nprefetch = 100000", "at most 65535"),
        ("require = ['priorty']", "did you mean `priority`?"),
        ("backend = 5", "`backend` must be text in quotes"),
        ("backend = kafka", "mq.toml, line 1: this is not valid TOML"),
        ("backend = 'kafak'", "unknown backend \"kafak\" (did you mean `kafka`?)"),
        ("backend = 'memory'\nprefix = 'a b'", "`prefix` is not usable"),
        (
            "backend = 'memory'\n[backends.memory]\ncapcity = 1",
            "`backends.memory.capcity` is not a known key; did you mean `capacity`?",
        ),
        (
            "backend = 'memory'\n[backends.memroy]",
            "`backends.memroy` is not a backend; did you mean `memory`?",
        ),
        ("backend = 'memory'\n[backends.memory]\n[backends.fake]", "keep one of them"),
        ("[backends]\nurl = 'x'", "`backends.url` is not a known key; it belongs in a table"),
        ("[topics.order.created.amqp]\nexchange = 'x'", "put a dotted topic in quotes"),
        ("backend = 'memory'\n[topics.'a.b'.memory]\nx = 1", "`topics.\"a.b\".memory.x` is not a known key"),
        ("backend = 'memory'\n[topics.'a b'.memory]", "\"a b\" is not a valid topic name"),
    ] {
        let error = error_of(toml).await;
        assert!(
            error.kind() == ErrorKind::Config && error.message().contains(said),
            "{toml:?} gave {error:?}"
        );
    }
}

#[tokio::test]
async fn tables_of_other_backends_are_left_alone() {
    let toml = "backend = 'memory'\n[backends.kafka]\nnonsense = 1\n[backends.nats]\nurl = 2\n[topics.a.amqp]\nx = 3";
    let mq = MessageQueueFactory::new().create(&load(toml).unwrap()).await.unwrap();
    assert_eq!(mq.config().backend(), "memory");
}

#[tokio::test]
async fn a_table_without_a_backend_line_is_warned_of() {
    struct Absent;

    #[anymq::async_trait]
    impl Backend for Absent {
        fn name(&self) -> &str {
            "pulsar"
        }

        async fn connect(&self, _: &Settings) -> anymq::Result<Arc<dyn MessageQueue>> {
            Err(Error::new(ErrorKind::Unavailable, "absent"))
        }
    }

    for (line, warns) in [("", true), ("backend = 'pulsar'", false)] {
        let log = tempfile::NamedTempFile::new().unwrap();
        let _logging = tracing::subscriber::set_default(
            tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish(),
        );
        let config = load(format!("{line}\n[backends.kafka]")).unwrap();
        MessageQueueFactory::new().register(Absent).create(&config).await.unwrap_err();
        let said = std::fs::read_to_string(log).unwrap();
        assert_eq!(said.contains("has `[backends.kafka]` and no `backend`"), warns, "{said}");
    }
}

#[tokio::test]
async fn no_error_and_no_debug_output_shows_a_password() {
    let config = load("[backends.amqp]\nurl = 'amqp://me:hunter2@host'\npassword = 'hunter2'").unwrap();
    let errors = [
        error_of("[backends.amqp]\npassword = hunter2").await,
        error_of("backend = ['hunter2']").await,
        error_of("backend = 'amqp://me:hunter2@host'").await,
    ];
    assert!(!format!("{config:?} {errors:?}").contains("hunter2"));
}

#[test]
fn a_configuration_can_be_part_of_an_applications_own() {
    let config: MessageQueueConfig =
        serde_json::from_str(r#"{"backend": "kafka", "prefix": "test."}"#).unwrap();
    assert_eq!((config.backend(), config.prefix()), ("kafka", Some("test")));
}

/// CI runs this in a build without features.
#[cfg(not(feature = "kafka"))]
#[tokio::test]
async fn a_backend_that_was_not_compiled_in_names_its_feature() {
    let error = error_of("backend = 'kafka'").await;
    assert!(error.kind() == ErrorKind::Unsupported && error.message().contains("feature `kafka`"), "{error}");
}

#[test]
fn every_example_loads_and_chooses_the_backend_in_its_name() {
    let examples =
        std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config-examples")).unwrap();
    let mut loaded = 0;
    for path in examples.map(|entry| entry.unwrap().path()) {
        let config = MessageQueueConfig::from_file(&path).unwrap();
        assert!(path.file_name().unwrap().to_str().unwrap().starts_with(config.backend()), "{path:?}");
        loaded += 1;
    }
    assert!(loaded >= 5);
}
