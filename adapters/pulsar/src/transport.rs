//! Opening a socket to a broker, and logging in.

use std::io;

use anymq_core::Result;
use bytes::BytesMut;
use pulsar::{message::Message, proto::CommandConnect};
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use crate::{config::Config, error, frame};

/// The oldest version that has every command used here.
const PROTOCOL_VERSION: i32 = 12;

/// What a broker takes when it does not say.
const USUAL_MAX_MESSAGE_BYTES: usize = 5 << 20;

/// Wraps one of the protocol's commands for sending: `command!(Flow, flow: CommandFlow { .. })`.
macro_rules! command {
    ($kind:ident, $field:ident: $body:expr) => {
        pulsar::proto::BaseCommand {
            r#type: pulsar::proto::base_command::Type::$kind.into(),
            $field: Some($body),
            ..Default::default()
        }
    };
}
pub(crate) use command;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// A socket whose broker has accepted the client.
pub(crate) struct Greeted {
    pub(crate) socket: Box<dyn Socket>,
    pub(crate) unread: BytesMut,
    pub(crate) address: String,
    pub(crate) max_message_bytes: usize,
}

/// Connects to `host:port`. If that is a proxy, `behind` is the broker that it should lead to.
pub(crate) async fn dial(config: &Config, address: &str, behind: Option<&str>) -> Result<Greeted> {
    let mut unread = BytesMut::new();
    let greeting = async {
        let mut socket = open(config, address).await?;
        let hello = CommandConnect {
            client_version: concat!("anymq-v", env!("CARGO_PKG_VERSION")).into(),
            protocol_version: Some(PROTOCOL_VERSION),
            auth_method_name: config.login.as_ref().map(|(method, _)| (*method).into()),
            auth_data: config.login.as_ref().map(|(_, secret)| secret.expose().into()),
            proxy_to_broker_url: behind.map(String::from),
            ..Default::default()
        };
        let mut out = BytesMut::new();
        frame::encode(&command!(Connect, connect: hello), None, &mut out);
        socket.write_all(&out).await?;
        socket.flush().await?;
        let answer = read_frame(&mut socket, &mut unread).await?;
        Ok((socket, answer.command))
    };
    let (socket, answer) = greeting.await.map_err(|why| error::handshake(address, &why))?;
    match (answer.connected, answer.error) {
        (Some(connected), _) => {
            let announced = connected.max_message_size.and_then(|size| size.try_into().ok());
            let max_message_bytes = announced.unwrap_or(USUAL_MAX_MESSAGE_BYTES);
            Ok(Greeted { socket, unread, address: address.into(), max_message_bytes })
        }
        (None, Some(no)) => Err(error::refused(no.error(), &no.message).context(address)),
        (None, None) => Err(error::unreachable(address, "it does not answer as Pulsar does")),
    }
}

async fn open(config: &Config, address: &str) -> io::Result<Box<dyn Socket>> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let Some(tls) = &config.tls else { return Ok(Box::new(socket)) };
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok(Box::new(TlsConnector::from(tls.clone()).connect(name, socket).await?))
}

/// Gives the next frame. It loses nothing when dropped.
pub(crate) async fn read_frame(
    socket: &mut (impl AsyncRead + Unpin),
    unread: &mut BytesMut,
) -> io::Result<Message> {
    loop {
        if let Some(frame) = frame::decode(unread)? {
            return Ok(frame);
        }
        unread.reserve(64 << 10);
        if socket.read_buf(unread).await? == 0 {
            return Err(io::Error::other("the other side hung up"));
        }
    }
}
