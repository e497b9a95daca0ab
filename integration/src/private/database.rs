//! A database server to kill.

use super::instance::Instance;
use crate::database::Server;

/// A real database server, run like a [`PrivateBroker`](super::PrivateBroker).
#[derive(Debug)]
pub struct PrivateDatabase {
    server: Server,
    instance: Instance,
}

impl PrivateDatabase {
    /// Starts it, and waits until it serves.
    pub async fn start(server: Server) -> Self {
        let instance = Instance::new(server.name(), "", None, "127.0.0.1");
        instance.run(&["start"]).await;
        Self { server, instance }
    }

    /// The URL of an empty database on it.
    pub fn url(&self) -> String {
        self.server.url_at(self.instance.port(0))
    }

    /// Sends SIGKILL, and waits until it has gone.
    pub async fn kill(&self) {
        self.instance.run(&["kill"]).await;
    }

    /// Kills it if it still runs, starts it on the same data and port, and waits until it serves.
    pub async fn restart(&self) {
        self.kill().await;
        self.instance.run(&["start"]).await;
    }
}
