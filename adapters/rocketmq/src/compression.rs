//! Bodies that other producers have compressed. The Java client does that from 4 KiB on.

use std::io::{self, Read};

use anymq_core::Bytes;
use rocketmq_model::common::{
    compression::compression_type::CompressionType, sys_flag::message_sys_flag::MessageSysFlag,
};

/// A body that would be larger stays packed.
const MAX_UNPACKED_BYTES: u64 = 128 << 20;

const LZ4_FRAME: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];

/// The body as its producer gave it.
pub(crate) fn unpack(sys_flag: i32, stored: &Bytes) -> io::Result<Bytes> {
    if !MessageSysFlag::check(sys_flag, MessageSysFlag::COMPRESSED_FLAG) {
        return Ok(stored.clone());
    }
    let codec = MessageSysFlag::try_get_compression_type(sys_flag);
    let codec = codec.map_err(|_| io::Error::other("its compression is unknown"))?;
    inflate(codec, stored, MAX_UNPACKED_BYTES).map(Bytes::from)
}

/// The client crate's own decoder has no limit, and cannot read Java's LZ4.
fn inflate(codec: CompressionType, stored: &[u8], limit: u64) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other("it is too large to decompress");
    let read = |reader: &mut dyn Read| {
        let mut body = Vec::new();
        let length = reader.take(limit + 1).read_to_end(&mut body)?;
        if length as u64 > limit { Err(too_large()) } else { Ok(body) }
    };
    match codec {
        CompressionType::Zlib => read(&mut flate2::read::ZlibDecoder::new(stored)),
        CompressionType::Zstd => read(&mut zstd::Decoder::new(stored)?),
        // Java writes a frame. The Rust client writes one block, behind its size.
        CompressionType::LZ4 => match stored.first_chunk::<4>() {
            Some(&LZ4_FRAME) => {
                let mut decoder = lz4::Decoder::new(stored)?;
                let body = read(&mut decoder)?;
                decoder.finish().1.map(|()| body)
            }
            Some(&size) if u64::from(u32::from_le_bytes(size)) > limit => Err(too_large()),
            _ => lz4::block::decompress(stored, None),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_rust_client_compresses_is_read_up_to_the_limit() {
        for codec in [CompressionType::Zlib, CompressionType::Zstd, CompressionType::LZ4] {
            let stored = codec.try_compression(&Bytes::from_static(&[7; 1000])).unwrap();
            assert_eq!(inflate(codec, &stored, 1000).unwrap(), [7; 1000]);
            assert!(inflate(codec, &stored, 999).unwrap_err().to_string().contains("too large"));
        }
    }
}
