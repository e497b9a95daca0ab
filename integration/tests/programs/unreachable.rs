//! A broker that is not there.

use anymq::{ErrorKind, MessageQueueConfig, MessageQueueFactory};
use anymq_integration::Broker;
use tokio::net::TcpSocket;

use super::support::on_each_broker;

on_each_broker!(a_closed_or_silent_port_is_an_error_that_names_the_key_and_no_password);
async fn a_closed_or_silent_port_is_an_error_that_names_the_key_and_no_password(broker: Broker) {
    let bound = || {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        socket
    };
    let (closed, silent) = (bound(), bound().listen(16).unwrap());
    let secret =
        if broker == Broker::Pulsar { "token = 'hunter2'" } else { "username = 'me'\npassword = 'hunter2'" };
    for address in [closed.local_addr().unwrap(), silent.local_addr().unwrap()] {
        let toml = format!("{}{secret}\n[timeouts]\nconnect = '1s'", broker.toml_at(&address.to_string()));
        let config: MessageQueueConfig = toml.parse().unwrap();
        let error = MessageQueueFactory::new().create(&config).await.unwrap_err();
        assert_eq!((error.kind(), error.is_temporary()), (ErrorKind::Unavailable, true), "{error:?}");
        assert!(error.message().contains(&format!("backends.{}.url", broker.name())), "{error}");
        assert!(!format!("{error:?}").contains("hunter2"));
    }
}
