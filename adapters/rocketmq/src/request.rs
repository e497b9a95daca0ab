//! One request to a broker or a name server, and its answer.

use std::{collections::HashMap, time::Duration};

use anymq_core::{Bytes, Result};
use cheetah_string::CheetahString;
use rocketmq_model::version::CURRENT_VERSION;
use rocketmq_protocol::{
    code::{request_code::RequestCode, response_code::ResponseCode},
    protocol::{SerializeType, remoting_command::RemotingCommand},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error;

#[derive(Clone)]
pub(crate) struct Request {
    code: RequestCode,
    fields: HashMap<CheetahString, CheetahString>,
    body: Option<Bytes>,
    /// Replaces the configured timeout.
    pub(crate) timeout: Option<Duration>,
}

impl Request {
    pub(crate) fn new(code: RequestCode) -> Self {
        Self { code, fields: HashMap::new(), body: None, timeout: None }
    }

    pub(crate) fn with(mut self, field: &'static str, value: impl ToString) -> Self {
        self.fields.insert(CheetahString::from_static_str(field), value.to_string().into());
        self
    }

    pub(crate) fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: Some(body.into()), ..self }
    }

    pub(crate) fn with_json(self, body: &Value) -> Self {
        self.with_body(body.to_string())
    }

    pub(crate) fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    pub(crate) fn into_command(self) -> RemotingCommand {
        // The binary form carries users' text without a second escaping.
        let command =
            RemotingCommand::with_resolved_defaults(CURRENT_VERSION as i32, SerializeType::ROCKETMQ)
                .set_code(self.code)
                .set_ext_fields(self.fields);
        self.body.into_iter().fold(command, RemotingCommand::set_body)
    }
}

pub(crate) struct Response(pub(crate) RemotingCommand);

impl Response {
    /// Fails unless the request succeeded. A pull that found nothing did.
    pub(crate) fn check(self) -> Result<Self> {
        use ResponseCode as C;
        match ResponseCode::from(self.0.code()) {
            C::Success | C::PullNotFound | C::PullRetryImmediately | C::PullOffsetMoved => Ok(self),
            _ => Err(error::refusal(self.0.code(), self.0.remark().map_or("", CheetahString::as_str))),
        }
    }

    /// A field that holds an offset. The broker's -1 for an unwritten queue reads as 0.
    pub(crate) fn offset(&self, field: &'static str) -> Result<u64> {
        let text = self.0.ext_fields().and_then(|fields| fields.get(&CheetahString::from_static_str(field)));
        let number: i64 = text.and_then(|text| text.parse().ok()).ok_or_else(|| error::unreadable(field))?;
        Ok(number.try_into().unwrap_or(0))
    }

    pub(crate) fn body(&self) -> Bytes {
        self.0.body().cloned().unwrap_or_default()
    }

    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body())
            .map_err(|source| error::unreadable("the body").with_source(source))
    }
}
