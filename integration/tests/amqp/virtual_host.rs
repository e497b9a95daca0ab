//! A virtual host of one test's own on the shared broker, for policies, users and deletions that would disturb other tests.

use std::process::Command;

use anymq_integration::{Broker, unique};
use serde_json::{Value, json};

use super::support::pika_at;

pub(crate) const PASSWORD: &str = "secret";

/// It is deleted with its users when this is dropped.
pub(crate) struct VirtualHost {
    name: String,
    users: Vec<String>,
}

impl VirtualHost {
    pub(crate) fn create() -> Self {
        let mut host = Self { name: unique("host"), users: Vec::new() };
        management("PUT", &format!("vhosts/{}", host.name), json!({}));
        host.add_user([".*"; 3]);
        host
    }

    /// Adds a user with these patterns to configure, write and read. It gives the user's URL.
    pub(crate) fn add_user(&mut self, [configure, write, read]: [&str; 3]) -> String {
        let user = unique("user");
        management("PUT", &format!("users/{user}"), json!({ "password": PASSWORD, "tags": "monitoring" }));
        let rights = json!({ "configure": configure, "write": write, "read": read });
        management("PUT", &format!("permissions/{}/{user}", self.name), rights);
        let url = self.url_of(&user);
        self.users.push(user);
        url
    }

    fn url_of(&self, user: &str) -> String {
        let shared = Broker::Amqp.url();
        let address = shared.rsplit('@').next().unwrap().split('/').next().unwrap();
        format!("amqp://{user}:{PASSWORD}@{address}/{}", self.name)
    }

    /// For a user who has every right. It ends inside the backend's table.
    pub(crate) fn toml(&self) -> String {
        Broker::Amqp.toml_at(&self.url_of(&self.users[0]))
    }

    pub(crate) fn set_policy(&self, pattern: &str, definition: Value) {
        // Of two that match a queue, the one with the longer pattern counts.
        let policy = json!({ "pattern": pattern, "definition": definition, "priority": pattern.len() });
        management("PUT", &format!("policies/{}/{}", self.name, unique("policy")), policy);
    }

    pub(crate) async fn pika(&self, steps: Value) -> Value {
        pika_at(&self.url_of(&self.users[0]), steps).await
    }
}

impl Drop for VirtualHost {
    fn drop(&mut self) {
        let users = self.users.iter().map(|user| format!("users/{user}"));
        for path in users.chain([format!("vhosts/{}", self.name)]) {
            _ = request("DELETE", &path, json!({})).output();
        }
    }
}

pub(crate) fn admin_url() -> String {
    std::env::var("ANYMQ_TEST_AMQP_ADMIN_URL").unwrap_or_else(|_| "http://127.0.0.1:15672".into())
}

fn management(method: &str, path: &str, body: Value) {
    let output = request(method, path, body).output().unwrap();
    assert!(output.status.success(), "{method} {path}: {output:?}");
}

fn request(method: &str, path: &str, body: Value) -> Command {
    let mut curl = Command::new("curl");
    curl.args([
        "--silent",
        "--fail-with-body",
        "--noproxy",
        "*",
        "--user",
        "guest:guest",
        "--request",
        method,
    ]);
    curl.args(["--header", "Content-Type: application/json", "--data", &body.to_string()]);
    curl.arg(format!("{}/api/{path}", admin_url().trim_end_matches('/')));
    curl
}
