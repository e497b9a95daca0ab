//! Brokers, clusters and databases that a test starts for itself, to kill, freeze or secure, and a proxy to break connections with.

mod cluster;
mod database;
mod instance;
mod ports;
mod proxy;
mod script;
mod secrets;
mod token_server;

use std::{fs, path::Path};

pub use self::{
    cluster::Cluster,
    database::PrivateDatabase,
    proxy::Proxy,
    secrets::Secrets,
    token_server::{TokenServer, jwt},
};
use self::{
    instance::{Instance, Security},
    proxy::PROXY_HOST,
};
use crate::Broker;

/// How to start a [`PrivateBroker`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Setup {
    broker: Broker,
    settings: String,
    security: Option<Security>,
    proxied: bool,
}

impl Setup {
    /// Overrides a key of the broker's own configuration file.
    pub fn setting(mut self, key: &str, value: impl std::fmt::Display) -> Self {
        self.settings += &format!("{key} = {value}\n");
        self
    }

    /// Demands TLS and credentials: see [`Secrets`].
    pub fn secured(mut self) -> Self {
        self.security = Some(Security::Tls);
        self
    }

    /// Demands TLS, credentials and a client certificate as well.
    pub fn mutual_tls(mut self) -> Self {
        self.security = Some(Security::Mutual);
        self
    }

    /// Puts a [`Proxy`] in front, and has the broker advertise it.
    ///
    /// Pulsar, RocketMQ and Kafka tell clients where to connect, so clients bypass any other proxy.
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    /// Starts the broker and waits until it serves.
    pub async fn start(self) -> PrivateBroker {
        let host = if self.proxied { PROXY_HOST } else { "127.0.0.1" };
        let instance = Instance::new(self.broker.name(), &self.settings, self.security, host);
        // RocketMQ's clients use the name server's port and the broker's two.
        let offsets: &[u16] = if self.broker == Broker::RocketMq { &[0, 1, 3] } else { &[0] };
        let ports = offsets.iter().map(|&offset| instance.port(offset)).collect();
        let proxy = if self.proxied { Some(Proxy::mirror(host, ports).await) } else { None };
        instance.run(&["start"]).await;
        let secrets = self.security.map(|_| Secrets::read(&instance.folder().join("secrets")));
        PrivateBroker { setup: self, host, proxy, secrets, instance }
    }
}

/// A real broker, run natively on free loopback ports with its data in a temporary folder.
///
/// Its processes and folder go when it is dropped, or when the test's process dies. Every method panics, with the
/// end of the broker's log where there is one, if it cannot do its job.
#[derive(Debug)]
pub struct PrivateBroker {
    setup: Setup,
    host: &'static str,
    proxy: Option<Proxy>,
    secrets: Option<Secrets>,
    instance: Instance,
}

impl PrivateBroker {
    /// For a broker with other settings, security or a proxy.
    pub fn setup(broker: Broker) -> Setup {
        Setup { broker, settings: String::new(), security: None, proxied: false }
    }

    /// Starts a broker with the launcher's settings.
    pub async fn start(broker: Broker) -> Self {
        Self::setup(broker).start().await
    }

    /// Starts a broker that demands TLS and credentials.
    pub async fn start_secured(broker: Broker) -> Self {
        Self::setup(broker).secured().start().await
    }

    /// The `url` for `mq.toml`. A secured broker's has no credentials in it.
    pub fn url(&self) -> String {
        self.url_at(self.host)
    }

    /// Reaches the same broker under a host name that its certificate does not have.
    pub fn wrong_host_url(&self) -> String {
        self.url_at("localhost")
    }

    fn url_at(&self, host: &str) -> String {
        let address = format!("{host}:{}", self.instance.port(0));
        match (self.setup.broker, self.secrets.is_some()) {
            (Broker::Pulsar, false) => format!("pulsar://{address}"),
            (Broker::Pulsar, true) => format!("pulsar+ssl://{address}"),
            (Broker::Amqp, false) => format!("amqp://guest:guest@{address}/%2f"),
            (Broker::Amqp, true) => format!("amqps://{address}/%2f"),
            (Broker::RocketMq | Broker::Kafka, _) => address,
        }
    }

    /// Pulsar's admin API.
    pub fn admin_url(&self) -> String {
        assert_eq!(self.setup.broker, Broker::Pulsar, "only Pulsar has an admin URL");
        let scheme = if self.secrets.is_some() { "https" } else { "http" };
        format!("{scheme}://127.0.0.1:{}", self.instance.port(1))
    }

    /// A secured Kafka's second listener, which demands a client certificate instead of SASL.
    pub fn client_certificate_url(&self) -> String {
        assert!(self.setup.broker == Broker::Kafka && self.secrets.is_some(), "only a secured Kafka has one");
        format!("127.0.0.1:{}", self.instance.port(2))
    }

    /// An `mq.toml` with the URL and no credentials. It ends inside the backend's table.
    pub fn toml(&self) -> String {
        self.setup.broker.toml_at(&self.url())
    }

    /// What a secured broker accepts.
    pub fn secrets(&self) -> &Secrets {
        self.secrets.as_ref().expect("the broker was started secured")
    }

    /// The proxy of a [proxied](Setup::proxied) broker.
    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("the broker was started proxied")
    }

    /// Holds its data and logs.
    pub fn folder(&self) -> &Path {
        self.instance.folder()
    }

    /// Sends SIGKILL to its processes, RocketMQ's name server too, and waits until they have gone.
    pub async fn kill(&self) {
        self.instance.run(&["kill"]).await;
    }

    /// Kills it if it still runs, starts it on the same data and ports, and waits until it serves.
    pub async fn restart(&self) {
        self.kill().await;
        self.instance.run(&["start"]).await;
    }

    /// Restarts a secured broker so that it takes only this password from now on. It gives that, or Pulsar's new token.
    pub async fn rotate_secret(&self, password: &str) -> String {
        self.kill().await;
        let folder = self.folder().join("secrets");
        fs::write(folder.join("password"), password).unwrap();
        if self.setup.broker == Broker::RocketMq {
            // It makes its first user only if it has none.
            fs::remove_dir_all(self.folder().join("store/config/users")).unwrap();
        }
        self.restart().await;
        if self.setup.broker == Broker::Amqp {
            self.rabbitmqctl(&["change_password", &self.secrets().username, password]).await;
            self.rabbitmqctl(&["close_all_connections", "the password has changed"]).await;
        }
        Secrets::read(&folder).token.unwrap_or_else(|| password.into())
    }

    /// Sends SIGSTOP: connections stay open and go silent.
    pub async fn freeze(&self) {
        self.instance.run(&["freeze"]).await;
    }

    /// Sends SIGCONT.
    pub async fn thaw(&self) {
        self.instance.run(&["thaw"]).await;
    }

    /// Runs `rabbitmqctl` on this RabbitMQ, and returns what it printed.
    pub async fn rabbitmqctl(&self, args: &[&str]) -> String {
        self.instance.run(&[&["ctl"], args].concat()).await
    }
}
