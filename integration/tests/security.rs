//! TLS, credentials and secrets through the public API, on brokers that demand them.

use std::{
    fmt::Debug,
    fs, io,
    path::Path,
    sync::{Arc, Once},
    time::{Duration, Instant},
};

use anymq::{Credentials, Error, ErrorKind, MessageQueueConfig, MessageQueueFactory, QueueMessage, Request};
use anymq_integration::{
    Broker, cli,
    private::{PrivateBroker, TokenServer},
    program::{Reader, connect},
    unique,
};
use anymq_testkit::eventually;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::timeout;
use tracing::Level;

/// Also the connect timeout, so that a refusal cannot be mistaken for one.
const PATIENCE: Duration = Duration::from_secs(120);

const WRONG_SECRET: &str = "a-wrong-s3cret";
const NEXT_PASSWORD: &str = "the-next-s3cret-of-32-characters";

#[tokio::test]
async fn pulsar_serves_only_the_right_secrets_and_none_is_shown() {
    let secured = Secured::start(Broker::Pulsar).await;
    secured.check_what_all_brokers_share().await;
    secured.refuses(secured.login().with("password", quoted(WRONG_SECRET)), ErrorKind::Config).await;
    secured.outlasts_its_oauth2_tokens().await;
    secured.check_nothing_is_shown().await;
}

#[tokio::test]
async fn amqp_serves_only_the_right_secrets_and_none_is_shown() {
    let secured = Secured::start(Broker::Amqp).await;
    secured.check_what_all_brokers_share().await;
    let in_url = |password: &str| {
        let user = &secured.broker.secrets().username;
        let url = secured.broker.url().replace("://", &format!("://{user}:{password}@"));
        secured.login().without("username").without("password").with("url", quoted(url))
    };
    secured.serves(in_url(secured.secret())).await;
    secured.refuses(in_url(WRONG_SECRET), ErrorKind::Auth).await;
    secured.check_nothing_is_shown().await;
}

#[tokio::test]
async fn rocketmq_serves_only_the_right_secrets_and_none_is_shown() {
    let secured = Secured::start(Broker::RocketMq).await;
    secured.check_what_all_brokers_share().await;
    secured.check_nothing_is_shown().await;
}

#[tokio::test]
async fn kafka_serves_only_the_right_secrets_and_none_is_shown() {
    let secured = Secured::start(Broker::Kafka).await;
    // These use PLAIN, the default.
    secured.check_what_all_brokers_share().await;
    let by = |mechanism| secured.login().with("sasl_mechanism", quoted(mechanism));
    for mechanism in ["scram-sha-256", "scram-sha-512"] {
        secured.serves(by(mechanism)).await;
        secured.refuses(by(mechanism).with("password", quoted(WRONG_SECRET)), ErrorKind::Auth).await;
    }
    secured.refuses(by("oauthbearer"), ErrorKind::Config).await;
    secured.outlasts_its_oauth2_tokens().await;
    secured.check_nothing_is_shown().await;
}

/// A broker that demands TLS, a client certificate and credentials.
struct Secured {
    kind: Broker,
    broker: PrivateBroker,
    /// Every error, `Debug` output and output of the command that the checks saw.
    shown: Mutex<Vec<String>>,
    /// Those that were issued or rotated in.
    later_secrets: Mutex<Vec<String>>,
}

impl Secured {
    async fn start(kind: Broker) -> Self {
        Log::capture();
        let setup = PrivateBroker::setup(kind).mutual_tls();
        // Both brokers then end a session with its token.
        let setup = match kind {
            Broker::Pulsar => setup.setting("authenticationRefreshCheckSeconds", 2),
            Broker::Kafka => setup
                .setting("connections.max.reauth.ms", 3_600_000)
                .setting("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER")
                .setting(
                    "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config",
                    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;",
                ),
            _ => setup,
        };
        Self { kind, broker: setup.start().await, shown: Mutex::default(), later_secrets: Mutex::default() }
    }

    fn secret_key(&self) -> &'static str {
        if self.kind == Broker::Pulsar { "token" } else { "password" }
    }

    fn secret(&self) -> &str {
        let secrets = self.broker.secrets();
        secrets.token.as_ref().unwrap_or(&secrets.password)
    }

    /// All that the broker asks for.
    fn login(&self) -> Login {
        let secrets = self.broker.secrets();
        let login = Login(self.kind, Vec::new())
            .with("url", quoted(self.broker.url()))
            .with(self.secret_key(), quoted(self.secret()))
            .with("tls.ca_file", quoted(&secrets.ca_file))
            .with("tls.cert_file", quoted(&secrets.cert_file))
            .with("tls.key_file", quoted(&secrets.key_file));
        if self.kind == Broker::Pulsar { login } else { login.with("username", quoted(&secrets.username)) }
    }

    async fn check_what_all_brokers_share(&self) {
        let (key, file) = (self.secret_key(), self.broker.folder().join("secret.txt"));
        self.serves(self.login()).await;
        fs::write(&file, format!("{}\n", self.secret())).unwrap();
        self.serves(self.login().with(key, format!("{{ file = {file:?} }}"))).await;
        self.takes_the_secret_from_a_variable(&self.broker.folder().join("mq.toml")).await;

        let mut wrong = vec![
            self.login().with(key, quoted(WRONG_SECRET)),
            self.login().with("tls.ca_file", quoted(&self.broker.secrets().wrong_ca_file)),
            self.login().without("tls.ca_file"),
            self.login().with("url", quoted(self.broker.wrong_host_url())),
        ];
        if self.kind != Broker::Pulsar {
            wrong.push(self.login().with("username", quoted("nobody")));
            self.refuses(self.login().with("token", quoted(WRONG_SECRET)), ErrorKind::Config).await;
        }
        join_all(wrong.into_iter().map(|login| self.refuses(login, ErrorKind::Auth))).await;
        self.refuses(self.login().without("tls.key_file"), ErrorKind::Config).await;

        // RocketMQ only closes the connection.
        let error = self.refusal(&self.login().without("tls.cert_file").without("tls.key_file")).await;
        assert!(error.kind() == ErrorKind::Auth || self.kind == Broker::RocketMq, "{error:?}");
    }

    /// A message and a call go there and back.
    async fn serves(&self, login: Login) {
        let config: MessageQueueConfig = login.toml().parse().unwrap();
        let mq = MessageQueueFactory::new().create(&config).await.unwrap();
        let (events, calls) = (unique("events"), unique("calls"));
        let subscribe = mq.subscribe(&events, "readers").limit(1);
        self.show((&config, &mq, &subscribe));
        let subscription = subscribe.start(async |delivery| {
            assert_eq!(delivery.message().body(), b"sealed");
            Ok(())
        });
        let subscription = subscription.await.unwrap();
        mq.publish(&events, QueueMessage::text("sealed")).await.unwrap();
        timeout(PATIENCE, subscription.closed()).await.unwrap().unwrap();
        assert_eq!(mq.status(&events, "readers").await.unwrap().dead_letters(), 0);

        let double = async |request: Request<u32>| Ok(2 * request.payload());
        let _server = mq.serve(&calls).on_invoke(double).start().await.unwrap();
        let remote = mq.remote(&calls);
        assert_eq!(remote.invoke::<u32>(21).timeout(PATIENCE).await.unwrap(), 42);
        self.show(remote);
        mq.shutdown().await.unwrap();
    }

    /// Through the command, since a process with threads cannot safely change its own environment.
    async fn takes_the_secret_from_a_variable(&self, config: &Path) {
        fs::write(config, self.login().with(self.secret_key(), "{ env = \"BROKER_SECRET\" }".into()).toml())
            .unwrap();
        for (secret, accepted) in [(self.secret(), true), (WRONG_SECRET, false)] {
            let mut command = cli::command();
            command.args(["declare", "by-variable", "readers", "--verbose", "--config"]).arg(config);
            let output = command.env("BROKER_SECRET", secret).output().await.unwrap();
            assert_eq!(output.status.success(), accepted, "{output:?}");
            self.show(output);
        }
    }

    async fn refuses(&self, login: Login, kind: ErrorKind) {
        let error = self.refusal(&login).await;
        assert_eq!(error.kind(), kind, "{error:?} for\n{}", login.toml());
    }

    async fn refusal(&self, login: &Login) -> Error {
        let (config, began) = (login.toml().parse().unwrap(), Instant::now());
        let error = MessageQueueFactory::new().create(&config).await.expect_err(&login.toml());
        assert!(began.elapsed() < PATIENCE / 2, "{error:?} waited for the connect timeout");
        let first: &dyn std::error::Error = &error;
        let causes = std::iter::successors(Some(first), |error| error.source());
        causes.for_each(|cause| self.show((cause.to_string(), cause)));
        self.show(config);
        error
    }

    async fn outlasts_its_oauth2_tokens(&self) {
        let key = (self.kind == Broker::Pulsar).then(|| self.broker.secrets().password.clone());
        let server = TokenServer::start(key).await;
        let login = |address: &str, secret: &str| {
            let table = format!(
                "{{ {address}, client_id = 'orders', client_secret = {secret:?}, scope = 'read write' }}"
            );
            self.login().without("username").without(self.secret_key()).with("oauth2", table)
        };
        self.refuses(login(&format!("token_url = '{}/token'", server.url), WRONG_SECRET), ErrorKind::Auth)
            .await;

        let mq =
            connect(&login(&format!("issuer_url = {:?}", server.url), TokenServer::CLIENT_SECRET).toml())
                .await;
        let topic = unique("tokens");
        let listener = Reader::start(mq.broadcast(&topic)).await;
        let lifetime_ms = TokenServer::LIFETIME.as_millis() as u64;
        let is_third_life =
            |issued: &[(u64, String)]| issued[issued.len() - 1].0 > issued[0].0 + 2 * lifetime_ms;
        server.issued.until("tokens have expired", is_third_life).await;
        mq.publish(&topic, "late").await.unwrap();
        listener.gets(["late"]).await;
        assert_eq!(listener.subscription.stats().losses(), 0, "it has not had to subscribe again");
        mq.declare(&unique("tokens"), "readers").await.unwrap();
        mq.shutdown().await.unwrap();
        let tokens = server.issued.now().into_iter().map(|(_, token)| token);
        self.later_secrets.lock().extend(tokens.chain([TokenServer::CLIENT_SECRET.into()]));
    }

    /// One program has the secret in a file, and one gets it from a callback. Both are refused for a while.
    async fn outlasts_a_rotation(&self) {
        let file = self.broker.folder().join("rotating.txt");
        fs::write(&file, self.secret()).unwrap();
        let from_file =
            connect(&self.login().with(self.secret_key(), format!("{{ file = {file:?} }}")).toml()).await;
        let vault = Arc::new(Mutex::new(self.secret().to_owned()));
        let (kept, username) = (vault.clone(), self.broker.secrets().username.clone());
        let is_token = self.kind == Broker::Pulsar;
        let factory = MessageQueueFactory::new().credentials(move || {
            let secret = kept.lock().clone();
            std::future::ready(Ok(if is_token {
                Credentials::token(secret)
            } else {
                Credentials::password(&username, secret)
            }))
        });
        let config = self.login().without("username").without(self.secret_key()).toml().parse().unwrap();
        let programs = [from_file, factory.create(&config).await.unwrap()];
        let topics = [unique("file"), unique("callback")];
        let readers = join_all(
            programs.iter().zip(&topics).map(|(mq, topic)| Reader::start(mq.subscribe(topic, "readers"))),
        );
        let readers = readers.await;

        let next = self.dies_under_a_subscriber_and_changes_its_secret().await;
        for mq in &programs {
            let error = mq.publish(&unique("refused"), "x").await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Auth, "{error}");
            self.show(error);
        }
        fs::write(&file, &next).unwrap();
        vault.lock().clone_from(&next);
        for ((mq, topic), reader) in programs.iter().zip(&topics).zip(readers) {
            mq.publish(topic, "rotated").await.unwrap();
            reader.gets(["rotated"]).await;
            eventually("it is healthy", || async { mq.health().await.is_ok() }).await;
        }
        self.later_secrets.lock().push(next);
    }

    /// An outage is when addresses get logged.
    async fn dies_under_a_subscriber_and_changes_its_secret(&self) -> String {
        let mq = MessageQueueFactory::new().create(&self.login().toml().parse().unwrap()).await.unwrap();
        let topic = unique("outage");
        let _subscription = mq.subscribe(&topic, "readers").start(async |_| Ok(())).await.unwrap();
        self.broker.kill().await;
        let brief = Duration::from_secs(2);
        self.show(mq.publish(&topic, QueueMessage::text("late")).timeout(brief).await.unwrap_err());
        self.show(mq.health().await.unwrap_err());
        self.show(mq.shutdown().timeout(brief).await);
        self.broker.rotate_secret(NEXT_PASSWORD).await
    }

    fn show(&self, value: impl Debug) {
        self.shown.lock().push(format!("{value:?}"));
    }

    /// The broker has another secret afterwards.
    async fn check_nothing_is_shown(self) {
        self.outlasts_a_rotation().await;
        let key = fs::read_to_string(&self.broker.secrets().key_file).unwrap();
        // The first line of a key's text is mostly its type.
        let secrets = [self.secret(), WRONG_SECRET, key.lines().nth(2).unwrap()];
        let later = self.later_secrets.lock().clone();
        let forms: Vec<_> =
            secrets.into_iter().chain(later.iter().map(String::as_str)).flat_map(forms).collect();
        let tells = |text: &str| forms.iter().any(|form| text.contains(form));
        for text in &*self.shown.lock() {
            assert!(!tells(text), "a secret is in {text}");
        }
        let log = LOG.lock();
        let log = String::from_utf8_lossy(&log);
        assert!(log.contains(CANARY), "the log was not captured");
        let told: Vec<_> = log.lines().filter(|line| tells(line)).collect();
        assert!(told.is_empty(), "a secret is in the log: {told:#?}");
    }
}

/// A secret as text, and as `Debug` and hex dumps show its bytes.
fn forms(secret: &str) -> [String; 3] {
    let list = format!("{:?}", secret.as_bytes());
    let hex = secret.bytes().map(|byte| format!("{byte:02x}")).collect();
    [secret.into(), list.trim_matches(['[', ']']).into(), hex]
}

/// The keys of a backend's table, with their values as TOML.
struct Login(Broker, Vec<(&'static str, String)>);

impl Login {
    fn with(self, key: &'static str, value: String) -> Self {
        let mut login = self.without(key);
        login.1.push((key, value));
        login
    }

    fn without(mut self, key: &str) -> Self {
        self.1.retain(|entry| entry.0 != key);
        self
    }

    fn toml(&self) -> String {
        let (name, seconds) = (self.0.name(), PATIENCE.as_secs());
        let keys: String = self.1.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
        format!("backend = {name:?}\ntimeouts.connect = \"{seconds}s\"\n[backends.{name}]\n{keys}")
    }
}

fn quoted(text: impl Debug) -> String {
    format!("{text:?}")
}

/// Every event of this process, from all crates and at all levels, those of the `log` crate included.
static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

const CANARY: &str = "trace events are captured";

struct Log;

impl Log {
    fn capture() {
        static INSTALLED: Once = Once::new();
        INSTALLED.call_once(|| {
            tracing_subscriber::fmt()
                .with_max_level(Level::TRACE)
                .with_ansi(false)
                .with_writer(|| Log)
                .init();
            tracing::trace!("{CANARY}");
        });
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
