//! An OAuth 2 server that gives short-lived tokens to one client.

use std::{
    io::Write,
    process::{Command, Stdio},
    time::Duration,
};

use anymq_core::now_ms;
use anymq_testkit::Seen;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};

/// It listens on loopback until it is dropped.
#[derive(Debug)]
pub struct TokenServer {
    /// The `issuer_url`. The `token_url` is this and `/token`.
    pub url: String,
    /// Each token, with the time at which it was given in milliseconds since 1970.
    pub issued: Seen<(u64, String)>,
    task: JoinHandle<()>,
}

impl TokenServer {
    /// The secret of the client `orders`.
    pub const CLIENT_SECRET: &str = "the-clients-s3cret";

    /// How long a token holds. librdkafka asks for the next when a fifth is left, and a busy machine needs seconds to answer.
    pub const LIFETIME: Duration = Duration::from_secs(30);

    /// Its tokens are JWTs, signed with this key for Pulsar, or unsigned for Kafka's test validator.
    pub async fn start(key: Option<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let issued = Seen::default();
        let issuer = Issuer { url: url.clone(), key, issued: issued.clone() };
        let task = tokio::spawn(async move {
            loop {
                // A client may give up at any point.
                _ = issuer.serve(listener.accept().await.unwrap().0).await;
            }
        });
        Self { url, issued, task }
    }
}

impl Drop for TokenServer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Issuer {
    url: String,
    key: Option<String>,
    issued: Seen<(u64, String)>,
}

impl Issuer {
    async fn serve(&self, socket: TcpStream) -> std::io::Result<()> {
        let mut socket = BufReader::new(socket);
        let mut head = String::new();
        while socket.read_line(&mut head).await? > 2 {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut form = vec![0; length.unwrap_or(0)];
        socket.read_exact(&mut form).await?;
        let (status, body) = self.answer(&head, &String::from_utf8_lossy(&form));
        socket.write_all(format!("HTTP/1.0 {status} -\r\n\r\n{body}").as_bytes()).await
    }

    fn answer(&self, head: &str, form: &str) -> (u16, Value) {
        if head.starts_with("GET /.well-known/openid-configuration ") {
            return (200, json!({ "token_endpoint": format!("{}/token", self.url) }));
        }
        let secret = format!("client_secret={}", TokenServer::CLIENT_SECRET);
        let wanted = ["grant_type=client_credentials", "client_id=orders", "scope=read+write", &secret];
        if !head.starts_with("POST /token ")
            || !wanted.iter().all(|field| form.split('&').any(|given| given == *field))
        {
            return (401, json!({ "error": "invalid_client", "error_description": form }));
        }
        let token = self.token();
        self.issued.push((now_ms(), token.clone()));
        (
            200,
            json!({ "access_token": token, "token_type": "Bearer", "expires_in": TokenServer::LIFETIME.as_secs() }),
        )
    }

    fn token(&self) -> String {
        let now = now_ms() / 1000;
        let claims = json!({ "sub": "anymq", "iat": now, "exp": now + 1 + TokenServer::LIFETIME.as_secs() });
        jwt(claims, self.key.as_deref())
    }
}

/// A JSON web token with these claims, signed if there is a key.
pub fn jwt(claims: Value, key: Option<&str>) -> String {
    let header = json!({ "alg": if key.is_some() { "HS256" } else { "none" } });
    let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
    let signature = key.map(|key| BASE64.encode(hmac(key, &signed)));
    format!("{signed}.{}", signature.unwrap_or_default())
}

fn hmac(key: &str, text: &str) -> Vec<u8> {
    let mut openssl = Command::new("openssl");
    openssl.args(["dgst", "-sha256", "-binary", "-hmac", key]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut running = openssl.spawn().unwrap();
    running.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    running.wait_with_output().unwrap().stdout
}
