//! The message.

use anymq::QueueMessage;
use pyo3::{
    prelude::*,
    types::{PyByteArray, PyBytes, PyDict, PyMemoryView, PyString},
};

use crate::convert::{apply_options, duration, exception, headers, texts, wrong_type};

#[pyclass(frozen, subclass, eq, from_py_object, module = "anymq._native")]
#[derive(Clone, PartialEq)]
pub(crate) struct Message(pub(crate) QueueMessage);

fn with_payload(payload: &Bound<'_, PyAny>) -> PyResult<QueueMessage> {
    if let Ok(other) = payload.cast::<Message>() {
        Ok(other.get().0.clone())
    } else if let Ok(bytes) = payload.cast::<PyBytes>() {
        Ok(bytes.as_bytes().to_vec().into())
    } else if let Ok(text) = payload.cast::<PyString>() {
        Ok(text.to_str()?.into())
    } else if payload.is_instance_of::<PyByteArray>() || payload.is_instance_of::<PyMemoryView>() {
        Ok(PyByteArray::from(payload)?.to_vec().into())
    } else {
        Err(wrong_type(payload, "a payload of bytes or str (for JSON, use Message.json)"))
    }
}

fn with_property(
    message: QueueMessage,
    name: &str,
    value: &Bound<'_, PyAny>,
) -> PyResult<Option<QueueMessage>> {
    let text = || value.extract::<&str>();
    Ok(Some(match name {
        "message_id" => message.with_message_id(text()?),
        "key" => message.with_key(text()?),
        "tag" => message.with_tag(text()?),
        "content_type" => message.with_content_type(text()?),
        "correlation_id" => message.with_correlation_id(text()?),
        "reply_to" => message.with_reply_to(text()?),
        "app_id" => message.with_app_id(text()?),
        "index_keys" => message.with_index_keys(texts(value)?),
        "headers" => headers(value)?
            .into_iter()
            .fold(message, |message, (name, value)| message.with_header(name, value)),
        "priority" => message.with_priority(value.extract()?),
        "persistent" => message.with_persistent(value.extract()?),
        "flag" => message.with_flag(value.extract()?),
        "ttl" => message.with_ttl(duration(value)?),
        "delay" => message.with_delay(duration(value)?),
        "delay_level" => message.with_delay_level(value.extract()?),
        "timestamp_ms" => message.with_timestamp_ms(value.extract()?),
        "expires_at_ms" => message.with_expires_at_ms(value.extract()?),
        "deliver_at_ms" => message.with_deliver_at_ms(value.extract()?),
        _ => return Ok(None),
    }))
}

/// Writes a `#[pymethods]` block that has a getter for each of these methods of the wrapped value, and the methods that follow.
macro_rules! with_getters {
    ($class:ident { $($name:ident: $type:ty,)* } $($methods:tt)*) => {
        #[pyo3::pymethods]
        impl $class {
            $(
                #[getter]
                fn $name(&self) -> $type {
                    self.0.$name()
                }
            )*

            fn __repr__(&self) -> String {
                format!("{:?}", self.0)
            }

            $($methods)*
        }
    };
}
pub(crate) use with_getters;

with_getters! {
    Message {
        body: &[u8],
        message_id: &str,
        key: Option<&str>,
        tag: Option<&str>,
        content_type: Option<&str>,
        correlation_id: Option<&str>,
        reply_to: Option<&str>,
        app_id: Option<&str>,
        producer: Option<&str>,
        index_keys: &[String],
        priority: u8,
        persistent: bool,
        flag: i32,
        delay_level: Option<u8>,
        timestamp_ms: Option<u64>,
        expires_at_ms: Option<u64>,
        deliver_at_ms: Option<u64>,
        transaction_id: Option<&str>,
        error_code: i32,
        error_msg: &str,
    }

    #[new]
    #[pyo3(signature = (payload = None, **properties))]
    fn new(payload: Option<&Bound<'_, PyAny>>, properties: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let message = payload.map(with_payload).transpose()?.unwrap_or_default();
        apply_options(message, properties, with_property).map(Self)
    }

    #[getter]
    fn payload(&self) -> Option<&[u8]> {
        self.0.payload().map(|payload| &payload[..])
    }

    #[getter]
    fn headers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let headers = PyDict::new(py);
        for (name, value) in self.0.headers().iter() {
            match value.as_str() {
                Some(text) => headers.set_item(name, text)?,
                None => headers.set_item(name, value.as_bytes())?,
            }
        }
        Ok(headers)
    }

    #[getter]
    fn origin(&self) -> Option<Origin> {
        self.0.origin().cloned().map(Origin)
    }

    fn decode_text(&self) -> PyResult<&str> {
        self.0.decode_text().map_err(exception)
    }
}

#[pyclass(frozen, module = "anymq")]
pub(crate) struct Origin(anymq::Origin);

with_getters! {
    Origin {
        topic: &str,
        group: &str,
        consumer: &str,
        failed_at_ms: u64,
        attempts: u32,
        expires_at_ms: Option<u64>,
        deliver_at_ms: Option<u64>,
    }
}
