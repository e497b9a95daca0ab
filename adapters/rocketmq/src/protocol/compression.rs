//! Bodies that other producers have compressed. The Java client does that from 4 KiB on.

use std::io;

use anymq_core::{
    Bytes,
    adapter::compression::{Codec, MAX_DECOMPRESSED_BYTES, decompress},
};
use rocketmq_model::common::{
    compression::compression_type::CompressionType, sys_flag::message_sys_flag::MessageSysFlag,
};

const LZ4_FRAME_MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];

/// The body as its producer gave it.
pub(crate) fn original_body(sys_flag: i32, stored: &Bytes) -> io::Result<Bytes> {
    if !MessageSysFlag::check(sys_flag, MessageSysFlag::COMPRESSED_FLAG) {
        return Ok(stored.clone());
    }
    let codec = MessageSysFlag::try_get_compression_type(sys_flag);
    let codec = codec.map_err(|_| io::Error::other("its compression is unknown"))?;
    inflate(codec, stored, MAX_DECOMPRESSED_BYTES).map(Bytes::from)
}

/// The client crate's own decoder is not used: it has no limit, and cannot read Java's LZ4.
fn inflate(codec: CompressionType, stored: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    match codec {
        CompressionType::Zlib => decompress(Codec::Zlib, stored, None, limit),
        CompressionType::Zstd => decompress(Codec::Zstd, stored, None, limit),
        // Java writes a frame. The Rust client writes the size, and then one block.
        CompressionType::LZ4 => match stored.split_first_chunk::<4>() {
            Some((&size, block)) if size != LZ4_FRAME_MAGIC => {
                decompress(Codec::Lz4Block, block, Some(u32::from_le_bytes(size) as usize), limit)
            }
            _ => decompress(Codec::Lz4Frame, stored, None, limit),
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
