//! Opening a socket to a broker, and logging in.

use std::{io, sync::Arc};

use anymq_core::{
    Result,
    adapter::{Version, rustls_config},
    settings::{CredentialSource, Tls},
};
use bytes::BytesMut;
use pulsar::{
    message::Message,
    proto::{AuthData, CommandConnect, FeatureFlags},
};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use super::{command::command, frame, newer_fields};
use crate::{config::Config, error};

/// The oldest version that has every command used here.
const PROTOCOL_VERSION: i32 = 12;

/// How much one read from the socket has room for, at least.
const READ_BYTES: usize = 64 << 10;

/// A TCP stream, with or without TLS.
pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A socket whose broker has accepted the login.
pub(crate) struct Socket {
    pub(super) stream: Box<dyn Stream>,
    /// What was read beyond the answer to the login.
    pub(super) unread: BytesMut,
    pub(super) address: String,
    pub(super) max_message_bytes: Option<usize>,
    /// For the broker's later demands of a fresh one.
    pub(super) tokens: Option<CredentialSource>,
    pub(super) tells_existence: bool,
    pub(super) version: Option<Version>,
}

impl Socket {
    /// Connects to `host:port`. If that is a proxy, `proxy_to` is the broker that it should lead to.
    pub(crate) async fn connect(config: &Config, address: &str, proxy_to: Option<&str>) -> Result<Self> {
        let failed = |why| error::handshake(address, &why);
        let login = match &config.tokens {
            Some(tokens) => Some(token_login(tokens).await?),
            None => config.address.tls().and_then(Tls::identity).map(|_| auth_data("tls", "")),
        };
        let tls =
            config.address.tls().map(|tls| rustls_config(tls, config.settings.backend())).transpose()?;
        let mut stream = open_stream(tls, address).await.map_err(failed)?;
        let mut unread = BytesMut::new();
        log_in(login, config.tokens.is_some(), proxy_to, &mut stream, &mut unread).await.map_err(failed)?;
        let tells_existence = frame::peek_command(&unread).is_some_and(newer_fields::tells_existence);
        let answer = read_frame(&mut stream, &mut unread).await.map_err(failed)?.command;
        if let Some(connected) = answer.connected {
            let max_message_bytes = connected.max_message_size.and_then(|size| size.try_into().ok());
            Ok(Self {
                stream,
                unread,
                address: address.into(),
                max_message_bytes,
                tokens: config.tokens.clone(),
                tells_existence,
                version: Version::find(&connected.server_version),
            })
        } else if let Some(refusal) = answer.error {
            Err(error::refused(refusal.error(), &refusal.message).context(address))
        } else {
            Err(error::unreachable(address, "it does not answer as Pulsar does"))
        }
    }
}

pub(super) async fn token_login(tokens: &CredentialSource) -> Result<AuthData> {
    Ok(auth_data("token", tokens.get().await?.as_token("Pulsar")?.expose()))
}

fn auth_data(method: &str, data: &str) -> AuthData {
    AuthData { auth_method_name: Some(method.into()), auth_data: Some(data.into()) }
}

async fn open_stream(tls: Option<Arc<ClientConfig>>, address: &str) -> io::Result<Box<dyn Stream>> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let Some(tls) = tls else { return Ok(Box::new(stream)) };
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok(Box::new(TlsConnector::from(tls).connect(name, stream).await?))
}

/// Sends the login, and waits until `unread` has the broker's answer.
async fn log_in(
    login: Option<AuthData>,
    can_refresh: bool,
    proxy_to: Option<&str>,
    stream: &mut Box<dyn Stream>,
    unread: &mut BytesMut,
) -> io::Result<()> {
    let AuthData { auth_method_name, auth_data } = login.unwrap_or_default();
    let connect = CommandConnect {
        client_version: concat!("anymq-v", env!("CARGO_PKG_VERSION")).into(),
        protocol_version: Some(PROTOCOL_VERSION),
        auth_method_name,
        auth_data,
        feature_flags: can_refresh
            .then(|| FeatureFlags { supports_auth_refresh: Some(true), ..Default::default() }),
        proxy_to_broker_url: proxy_to.map(String::from),
        ..Default::default()
    };
    let mut out = BytesMut::new();
    frame::encode(&command!(Connect, connect: connect), None, &mut out);
    stream.write_all(&out).await?;
    stream.flush().await?;
    while frame::peek_command(unread).is_none() {
        read_more(stream, unread).await?;
    }
    Ok(())
}

/// Gives the next frame. It loses nothing when dropped.
pub(super) async fn read_frame(
    stream: &mut (impl AsyncRead + Unpin),
    unread: &mut BytesMut,
) -> io::Result<Message> {
    loop {
        if let Some(frame) = frame::decode(unread)? {
            return Ok(frame);
        }
        read_more(stream, unread).await?;
    }
}

async fn read_more(stream: &mut (impl AsyncRead + Unpin), unread: &mut BytesMut) -> io::Result<()> {
    unread.reserve(READ_BYTES);
    if stream.read_buf(unread).await? == 0 {
        return Err(io::Error::other("the other side hung up"));
    }
    Ok(())
}
