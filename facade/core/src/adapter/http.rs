//! Single HTTP requests. No connection is kept open, and no redirect is followed.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Response, http::request::Builder};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use rustls::ClientConfig;

const MAX_ANSWER_BYTES: usize = 64 << 20;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The status and the body of the answer. The error says why the server gave none, or one of an outage.
pub(super) async fn exchange(
    request: Builder,
    body: Bytes,
    tls: &ClientConfig,
    limit: Duration,
) -> Result<Response<Bytes>, String> {
    match tokio::time::timeout(limit, send(request, body, tls)).await {
        Ok(Ok(answer)) if answer.status().is_server_error() => Err(answer.status().to_string()),
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(failure)) => Err(root_cause(&*failure)),
        Err(_) => Err("no answer".into()),
    }
}

async fn send(request: Builder, body: Bytes, tls: &ClientConfig) -> Result<Response<Bytes>, Failure> {
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1().build();
    let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector);
    let (head, body) = client.request(request.body(Full::new(body))?).await?.into_parts();
    Ok(Response::from_parts(head, Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes()))
}

/// The address, if it is one of HTTP or HTTPS.
pub(super) fn parse_url(text: &str) -> Option<url::Url> {
    url::Url::parse(text).ok().filter(|address| matches!(address.scheme(), "http" | "https"))
}

fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
