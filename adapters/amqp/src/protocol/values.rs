//! AMQP's typed field values as header values, and back.

use std::collections::BTreeMap;

use anymq_core::HeaderValue;
use lapin::types::{AMQPValue, FieldTable, ShortString, generation::gen_value};
use serde_json::{Value, json};

/// A string or a byte array reads as its bytes, anything else as its JSON text. The type is remembered.
pub(crate) fn read(value: &AMQPValue) -> HeaderValue {
    let header = match value {
        AMQPValue::LongString(text) => return text.as_bytes().into(),
        AMQPValue::ByteArray(bytes) => HeaderValue::from(bytes.as_slice()),
        typed => to_json(typed).to_string().into(),
    };
    header.with_native(value.clone())
}

/// A value that was read from AMQP gets its type back. Any other becomes a long string.
pub(crate) fn write(value: &HeaderValue) -> AMQPValue {
    value.native().cloned().unwrap_or_else(|| AMQPValue::LongString(value.as_bytes().into()))
}

/// How many bytes [`write`] takes on the wire; `None` if lapin cannot send it.
pub(crate) fn wire_bytes(value: &HeaderValue) -> Option<usize> {
    match value.native::<AMQPValue>() {
        Some(typed) => gen_value(typed)(Vec::new().into()).ok().map(|written| written.write.len()),
        // A long string has one byte for its type and four for its length.
        None => Some(value.as_bytes().len() + 5),
    }
}

/// A table with one entry.
pub(crate) fn table(name: impl Into<ShortString>, value: AMQPValue) -> FieldTable {
    BTreeMap::from([(name.into(), value)]).into()
}

pub(crate) fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

fn to_json(value: &AMQPValue) -> Value {
    use AMQPValue as V;
    match value {
        V::Void => Value::Null,
        V::Boolean(truth) => json!(truth),
        V::ShortShortInt(number) => json!(number),
        V::ShortShortUInt(number) => json!(number),
        V::ShortInt(number) => json!(number),
        V::ShortUInt(number) => json!(number),
        V::LongInt(number) => json!(number),
        V::LongUInt(number) => json!(number),
        V::LongLongInt(number) => json!(number),
        V::Timestamp(seconds) => json!(seconds),
        // Widening would turn 0.1 into 0.10000000149011612.
        V::Float(number) => json!(number.to_string().parse::<f64>().ok()),
        V::Double(number) => json!(number),
        V::DecimalValue(decimal) => json!(f64::from(decimal.value as i32) / 10f64.powi(decimal.scale.into())),
        V::ShortString(text) => json!(text.as_str()),
        V::LongString(text) => json!(text.to_string()),
        V::ByteArray(bytes) => json!(bytes.as_slice()),
        V::FieldArray(items) => items.into_iter().map(to_json).collect(),
        V::FieldTable(table) => {
            table.into_iter().map(|(name, value)| (name.as_str(), to_json(value))).collect()
        }
    }
}
