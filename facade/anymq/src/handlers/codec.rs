//! Turning a value into a payload, and back.

use anymq_core::{
    Bytes, Error, ErrorKind, QueueMessage, Result,
    engine::{excerpt, to_json},
};
use serde::{Serialize, de::DeserializeOwned};

/// Why a [`Codec`] has failed. `?` builds one from text, or from any error.
pub type CodecError = Box<dyn std::error::Error + Send + Sync>;

/// How the values of a [`TypedTopic`](crate::TypedTopic) travel.
///
/// ```
/// use anymq::{Bytes, Codec, CodecError};
///
/// struct Decimal;
///
/// impl Codec<u64> for Decimal {
///     fn content_type(&self) -> &str {
///         "text/plain"
///     }
///
///     fn encode(&self, value: &u64) -> Result<Bytes, CodecError> {
///         Ok(value.to_string().into())
///     }
///
///     fn decode(&self, payload: Bytes) -> Result<u64, CodecError> {
///         Ok(str::from_utf8(&payload)?.parse()?)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no codec for `{T}`",
    note = "`Json` needs serde's `Serialize` and `Deserialize`, and `Protobuf` needs the `Message` of prost 0.14"
)]
pub trait Codec<T>: Send + Sync {
    /// The content type that a published message gets.
    fn content_type(&self) -> &str;

    /// Whether a message of this media type may be decoded. It comes in lower case, and without parameters such as `charset`.
    ///
    /// A message that has no content type is always tried.
    fn accepts(&self, media_type: &str) -> bool {
        media_type == self::media_type(self.content_type())
    }

    /// The payload for a value. An error fails the publish as `InvalidMessage`.
    fn encode(&self, value: &T) -> Result<Bytes, CodecError>;

    /// The value in a payload. An error makes the message a dead letter, with this reason.
    fn decode(&self, payload: Bytes) -> Result<T, CodecError>;
}

/// JSON by serde, as `application/json`. It also accepts `text/json`, and any type that ends in `+json`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    fn content_type(&self) -> &str {
        "application/json"
    }

    fn accepts(&self, media_type: &str) -> bool {
        matches!(media_type, "application/json" | "text/json") || media_type.ends_with("+json")
    }

    fn encode(&self, value: &T) -> Result<Bytes, CodecError> {
        Ok(to_json("value", value)?)
    }

    fn decode(&self, payload: Bytes) -> Result<T, CodecError> {
        Ok(serde_json::from_slice(&payload)?)
    }
}

/// Protocol Buffers by prost 0.14, as `application/x-protobuf`. It also accepts `application/protobuf` and
/// `application/vnd.google.protobuf`.
#[cfg(feature = "protobuf")]
#[derive(Clone, Copy, Debug, Default)]
pub struct Protobuf;

#[cfg(feature = "protobuf")]
#[diagnostic::do_not_recommend]
impl<T: prost::Message + Default> Codec<T> for Protobuf {
    fn content_type(&self) -> &str {
        "application/x-protobuf"
    }

    fn accepts(&self, media_type: &str) -> bool {
        matches!(
            media_type,
            "application/x-protobuf" | "application/protobuf" | "application/vnd.google.protobuf"
        )
    }

    fn encode(&self, value: &T) -> Result<Bytes, CodecError> {
        Ok(value.encode_to_vec().into())
    }

    fn decode(&self, payload: Bytes) -> Result<T, CodecError> {
        Ok(T::decode(payload)?)
    }
}

pub(super) fn encode<T>(codec: &dyn Codec<T>, value: &T) -> Result<QueueMessage> {
    match codec.encode(value) {
        Ok(payload) => Ok(QueueMessage::new(payload).with_content_type(codec.content_type())),
        Err(why) => {
            let text = format!("cannot encode a value as {}: {}", codec.content_type(), excerpt(why));
            Err(Error::new(ErrorKind::InvalidMessage, text))
        }
    }
}

/// The error names no message, so that a summary of dead letters counts those of one cause together.
pub(super) fn decode<T>(codec: &dyn Codec<T>, message: &QueueMessage) -> Result<T> {
    let expected = codec.content_type();
    let undecodable = |why: String| {
        let name = std::any::type_name::<T>();
        Error::new(ErrorKind::Decode, format!("the message is no `{name}` in {expected}: {why}"))
    };
    if let Some(found) = message.content_type().filter(|&found| found != expected && !found.is_empty())
        && !codec.accepts(&media_type(found))
    {
        return Err(undecodable(format!("its content type is '{}'", excerpt(found))));
    }
    let payload = message.payload().ok_or_else(|| undecodable("it has no payload".into()))?;
    codec.decode(payload.clone()).map_err(|why| undecodable(excerpt(why)))
}

fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}
