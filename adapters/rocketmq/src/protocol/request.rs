//! One request to a broker or a name server, and its response.

use std::{collections::HashMap, str::FromStr, time::Duration};

use anymq_core::{Bytes, Result};
use cheetah_string::CheetahString;
use rocketmq_model::version::CURRENT_VERSION;
use rocketmq_protocol::{
    code::request_code::RequestCode,
    protocol::{SerializeType, remoting_command::RemotingCommand},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::release::Release;
use crate::error;

#[derive(Clone)]
pub(crate) struct Request {
    code: RequestCode,
    fields: HashMap<CheetahString, CheetahString>,
    body: Option<Bytes>,
    /// Replaces the configured timeout.
    pub(super) timeout: Option<Duration>,
}

impl Request {
    pub(super) fn new(code: RequestCode) -> Self {
        Self { code, fields: HashMap::new(), body: None, timeout: None }
    }

    pub(super) fn with(mut self, field: &'static str, value: impl ToString) -> Self {
        self.fields.insert(CheetahString::from_static_str(field), value.to_string().into());
        self
    }

    pub(super) fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: Some(body.into()), ..self }
    }

    pub(super) fn with_json(self, body: &Value) -> Self {
        self.with_body(body.to_string())
    }

    pub(crate) fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// The right that it needs under the access control of RocketMQ 5.
    pub(super) fn right(&self) -> &'static str {
        use RequestCode as C;
        match self.code {
            C::SendMessageV2 | C::SendBatchMessage | C::EndTransaction => "Pub",
            C::PullMessage
            | C::HeartBeat
            | C::UnregisterClient
            | C::GetConsumerListByGroup
            | C::QueryConsumerOffset
            | C::UpdateConsumerOffset
            | C::LockBatchMq
            | C::UnlockBatchMq => "Sub",
            C::UpdateAndCreateTopic | C::UpdateAndCreateSubscriptionGroup => "Create",
            C::DeleteTopicInBroker | C::DeleteTopicInNamesrv | C::DeleteSubscriptionGroup => "Delete",
            _ => "Get",
        }
    }

    /// The request as the client crate takes it, with a new request id.
    pub(super) fn into_command(self) -> RemotingCommand {
        // The binary header carries users' text as it is. The JSON header would escape it.
        let command =
            RemotingCommand::with_resolved_defaults(CURRENT_VERSION as i32, SerializeType::ROCKETMQ)
                .set_code(self.code)
                .set_ext_fields(self.fields);
        match self.body {
            Some(body) => command.set_body(body),
            None => command,
        }
    }
}

/// The response to a request that succeeded.
pub(crate) struct Response(RemotingCommand);

impl Response {
    /// Fails if the command is a refusal.
    pub(super) fn new(command: RemotingCommand) -> Result<Self> {
        error::check_response(command.code(), command.remark().map_or("", CheetahString::as_str))?;
        Ok(Self(command))
    }

    /// A field that holds an offset. The broker's -1 for an unwritten queue reads as 0.
    pub(super) fn offset(&self, field: &'static str) -> Result<u64> {
        Ok(self.field::<i64>(field)?.try_into().unwrap_or(0))
    }

    pub(super) fn field<T: FromStr>(&self, name: &'static str) -> Result<T> {
        field(&self.0, name)
    }

    pub(super) fn release(&self) -> Release {
        Release::new(self.0.version())
    }

    pub(super) fn body(&self) -> Bytes {
        self.0.body().cloned().unwrap_or_default()
    }

    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body())
            .map_err(|source| error::unreadable("the body").with_source(source))
    }
}

/// A field of a broker's response or request.
pub(super) fn field<T: FromStr>(command: &RemotingCommand, name: &'static str) -> Result<T> {
    let text = command.ext_fields().and_then(|fields| fields.get(&CheetahString::from_static_str(name)));
    text.and_then(|text| text.parse().ok()).ok_or_else(|| error::unreadable(name))
}
