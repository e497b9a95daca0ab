//! Sanitizes incoming frames that RabbitMQ passes on and lapin cannot parse.
//!
//! A foreign producer may put any bytes into a short string, such as a binary correlation id. lapin drops the
//! connection over one that is not UTF-8, and does so again at each redelivery, which would stop every subscription
//! for good. So such bytes become `?`, and a table that is nested too deeply becomes a byte array. No length changes.

use Field::{Fixed, Short, Table};
use anymq_core::adapter::Version;
use lapin::protocol::{AMQPClass, connection::AMQPMethod, parse_class};

// The types of frame.
const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;
const HEARTBEAT: u8 = 8;

/// Below lapin's own limit of 64.
const MAX_DEPTH: usize = 32;

/// A field of a frame: so many bytes, a short string or a table.
#[derive(Clone, Copy)]
enum Field {
    Fixed(usize),
    Short,
    Table,
}

/// The arguments of `basic.deliver` and of `basic.get-ok`, up to the last short string.
const DELIVER: [Field; 4] = [Short, Fixed(9), Short, Short];
const GET_OK: [Field; 3] = [Fixed(9), Short, Short];

/// From `content_type` to `cluster_id`. Each is there if its flag is set, the first at the highest bit.
const PROPERTIES: [Field; 14] = [
    Short,
    Short,
    Table,
    Fixed(1),
    Fixed(1),
    Short,
    Short,
    Short,
    Short,
    Fixed(8),
    Short,
    Short,
    Short,
    Short,
];

/// The version that RabbitMQ gives in the `connection.start` at the start of `bytes`.
pub(super) fn rabbitmq_version(bytes: &[u8]) -> Option<Version> {
    const FRAME_HEAD_BYTES: usize = 7;
    let (_, AMQPClass::Connection(AMQPMethod::Start(start))) =
        parse_class(bytes.get(FRAME_HEAD_BYTES..)?).ok()?
    else {
        return None;
    };
    let property = |name| Some(start.server_properties.inner().get(name)?.as_long_string()?.to_string());
    Version::find(&property("version")?)
        .filter(|_| property("product").is_some_and(|product| product == "RabbitMQ"))
}

/// Sanitizes the whole frames at the start of `bytes`, and says where they end.
pub(super) fn sanitize(bytes: &mut [u8]) -> usize {
    let total = bytes.len();
    let mut rest = Cursor(bytes);
    loop {
        let end = total - rest.0.len();
        match rest.0.first().copied() {
            Some(METHOD | HEADER | BODY | HEARTBEAT) if rest.frame().is_some() => {}
            Some(METHOD | HEADER | BODY | HEARTBEAT) => return end,
            // Nothing is left, or it is not AMQP, which lapin reports.
            _ => return total,
        }
    }
}

/// The bytes that are still to be read. Each method reads past one item and sanitizes it in place. It gives `None`
/// if the bytes end too soon.
struct Cursor<'a>(&'a mut [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, count: usize) -> Option<&'a mut [u8]> {
        self.0.split_off_mut(..count)
    }

    /// A big-endian number of `width` bytes.
    fn number(&mut self, width: usize) -> Option<usize> {
        let mut number = 0;
        for &byte in &*self.take(width)? {
            number = number << 8 | usize::from(byte);
        }
        Some(number)
    }

    /// What follows a length of `width` bytes.
    fn sized(&mut self, width: usize) -> Option<Self> {
        let length = self.number(width)?;
        self.take(length).map(Cursor)
    }

    /// A type, a channel of two bytes, a payload with its length, and an end marker.
    fn frame(&mut self) -> Option<()> {
        let kind = self.take(3)?[0];
        let mut payload = self.sized(4)?;
        self.take(1)?;
        // A malformed payload is passed on, and lapin reports it.
        _ = payload.payload(kind);
        Some(())
    }

    fn payload(&mut self, kind: u8) -> Option<()> {
        // A method starts with its class and its id, and a content header with its class and a weight.
        match (kind, &*self.take(4)?) {
            (METHOD, [0, 60, 0, 60]) => self.fields(DELIVER),
            (METHOD, [0, 60, 0, 71]) => self.fields(GET_OK),
            (HEADER, _) => {
                let _body_size = self.take(8)?;
                let flags = self.number(2)?;
                let present = PROPERTIES.into_iter().enumerate().filter(|(at, _)| flags & 0x8000 >> at != 0);
                self.fields(present.map(|(_, field)| field))
            }
            _ => Some(()),
        }
    }

    fn fields(&mut self, fields: impl IntoIterator<Item = Field>) -> Option<()> {
        for field in fields {
            match field {
                Fixed(width) => _ = self.take(width)?,
                Short => self.short_string()?,
                Table => self.sized(4)?.entries(true, 0)?,
            }
        }
        Some(())
    }

    fn short_string(&mut self) -> Option<()> {
        let text = self.sized(1)?.0;
        while let Err(error) = str::from_utf8(text) {
            text[error.valid_up_to()] = b'?';
        }
        Some(())
    }

    /// The content of a table, whose values are `named`, or of an array.
    fn entries(&mut self, named: bool, depth: usize) -> Option<()> {
        while !self.0.is_empty() {
            if named {
                self.short_string()?;
            }
            let kind = &mut self.take(1)?[0];
            if depth == MAX_DEPTH && matches!(kind, b'F' | b'A') {
                *kind = b'x';
            }
            let width = match *kind {
                b'V' => 0,
                b't' | b'b' | b'B' => 1,
                b's' | b'U' | b'u' => 2,
                b'I' | b'i' | b'f' => 4,
                b'D' => 5,
                b'l' | b'L' | b'd' | b'T' => 8,
                b'S' | b'x' => self.number(4)?,
                b'F' | b'A' => {
                    self.sized(4)?.entries(*kind == b'F', depth + 1)?;
                    continue;
                }
                _ => return None,
            };
            self.take(width)?;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use lapin::protocol::basic::parse_properties;
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        [&[kind, 0, 1], &(payload.len() as u32).to_be_bytes()[..], payload, &[0xCE]].concat()
    }

    /// A content header with one entry and a correlation id.
    fn header(name: u8, id: [u8; 3]) -> Vec<u8> {
        let table = [0, 0, 0, 8, 1, name, b'S', 0, 0, 0, 1, 0xFF];
        frame(HEADER, &[&[0, 60, 0, 0][..], &[0; 8], &[0x24, 0], &table, &[3], &id].concat())
    }

    #[test]
    fn only_short_strings_are_changed() {
        let body = frame(BODY, &[0xFF; 20]);
        let mut bytes = [header(0xFE, [0xFF, 0xC3, 0xA9]), body.clone()].concat();
        assert_eq!(sanitize(&mut bytes), bytes.len());
        assert_eq!(bytes, [header(b'?', [b'?', 0xC3, 0xA9]), body].concat());
    }

    #[test]
    fn a_frame_is_held_back_until_it_is_whole() {
        let first = frame(HEARTBEAT, &[]);
        let mut bytes = [first.clone(), header(b'a', *b"abc")].concat();
        for length in first.len()..bytes.len() {
            assert_eq!(sanitize(&mut bytes[..length]), first.len());
        }
        assert_eq!(sanitize(&mut b"HTTP/1.1 400".to_owned()), 12);
    }

    #[test]
    fn the_client_can_parse_arrays_of_any_depth() {
        let sized = |start: &[u8], content: Vec<u8>| {
            [start, &(content.len() as u32).to_be_bytes(), &content].concat()
        };
        let nested = (0..100).fold(vec![b'V'], |inner, _| sized(b"A", inner));
        let mut properties = sized(&[0x20, 0], [&[1, b'a'][..], &nested].concat());
        assert!(parse_properties(&properties[..]).is_err());
        let mut bytes = frame(HEADER, &[&[0, 60, 0, 0][..], &[0; 8], &properties].concat());
        sanitize(&mut bytes);
        properties.copy_from_slice(&bytes[19..bytes.len() - 1]);
        assert!(parse_properties(&properties[..]).is_ok());
    }

    proptest! {
        #![proptest_config(anymq_core::arbitrary::config())]

        #[test]
        fn a_malformed_payload_is_passed_on(kind in METHOD..=BODY, payload in vec(any::<u8>(), 0..80)) {
            let mut bytes = frame(kind, &payload);
            prop_assert_eq!(sanitize(&mut bytes), bytes.len());
        }
    }
}
