//! Reading what other producers have compressed, without letting a small message take all memory.

use std::io::{self, Read};

/// The usual limit for [`decompress`]. A message that would be larger should be delivered as it is stored.
pub const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;

/// A compression format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Codec {
    /// Deflate with zlib's header.
    Zlib,
    /// Zstandard.
    Zstd,
    /// One LZ4 block. It does not hold its own size, so that must be announced.
    Lz4Block,
    /// LZ4's frame format.
    Lz4Frame,
    /// Raw Snappy.
    Snappy,
    /// Snappy's frame format.
    SnappyFrame,
}

/// Decompresses `stored`, unless the result would have more than `limit` bytes.
///
/// Where the protocol announces the size, give it: a result of any other size is then an error. The text of an error
/// is a clause about the message, such as "it is too large to decompress".
pub fn decompress(
    codec: Codec,
    stored: &[u8],
    announced: Option<usize>,
    limit: usize,
) -> io::Result<Vec<u8>> {
    if announced.is_some_and(|size| size > limit) {
        return Err(too_large());
    }
    let most = announced.unwrap_or(limit);
    // One byte more than is allowed shows that there is more.
    let read = |reader: &mut dyn Read| read_up_to(reader, most.saturating_add(1));
    let body = match codec {
        Codec::Zlib if announced.is_some() => {
            // Java's Pulsar client leaves the stream unfinished, so an error after the announced bytes means nothing.
            let mut decoder = flate2::read::ZlibDecoder::new(stored);
            let body = read_up_to(&mut decoder, most)?;
            if matches!(decoder.read(&mut [0]), Ok(1)) {
                return Err(wrong_size(announced));
            }
            body
        }
        Codec::Zlib => read(&mut flate2::read::ZlibDecoder::new(stored))?,
        Codec::Zstd => read(&mut zstd::Decoder::new(stored)?)?,
        Codec::Lz4Block => {
            let size = announced.ok_or_else(|| io::Error::other("its size is not announced"))?;
            lz4::block::decompress(stored, Some(i32::try_from(size).map_err(|_| too_large())?))?
        }
        Codec::Lz4Frame => {
            let mut decoder = lz4::Decoder::new(stored)?;
            let body = read(&mut decoder)?;
            if body.len() <= most {
                decoder.finish().1?;
            }
            body
        }
        Codec::Snappy if snap::raw::decompress_len(stored)? > most => return Err(wrong_size(announced)),
        Codec::Snappy => snap::raw::Decoder::new().decompress_vec(stored)?,
        Codec::SnappyFrame => read(&mut snap::read::FrameDecoder::new(stored))?,
    };
    if body.len() > most || announced.is_some_and(|size| body.len() != size) {
        return Err(wrong_size(announced));
    }
    Ok(body)
}

fn read_up_to(reader: &mut dyn Read, most: usize) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    reader.take(most as u64).read_to_end(&mut body)?;
    Ok(body)
}

fn wrong_size(announced: Option<usize>) -> io::Error {
    match announced {
        Some(_) => io::Error::other("its size is not the one announced"),
        None => too_large(),
    }
}

fn too_large() -> io::Error {
    io::Error::other("it is too large to decompress")
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const BODY: [u8; 1000] = [7; 1000];

    fn compressed() -> Vec<(Codec, Vec<u8>)> {
        let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
        zlib.write_all(&BODY).unwrap();
        let mut lz4 = lz4::EncoderBuilder::new().build(Vec::new()).unwrap();
        lz4.write_all(&BODY).unwrap();
        let mut snappy = snap::write::FrameEncoder::new(Vec::new());
        snappy.write_all(&BODY).unwrap();
        vec![
            (Codec::Zlib, zlib.finish().unwrap()),
            (Codec::Zstd, zstd::bulk::compress(&BODY, 0).unwrap()),
            (Codec::Lz4Block, lz4::block::compress(&BODY, None, false).unwrap()),
            (Codec::Lz4Frame, lz4.finish().0),
            (Codec::Snappy, snap::raw::Encoder::new().compress_vec(&BODY).unwrap()),
            (Codec::SnappyFrame, snappy.into_inner().unwrap()),
        ]
    }

    #[test]
    fn every_codec_is_read_up_to_the_limit() {
        for (codec, stored) in compressed() {
            for announced in [Some(1000), None].into_iter().take(if codec == Codec::Lz4Block { 1 } else { 2 })
            {
                assert_eq!(decompress(codec, &stored, announced, 1000).unwrap(), BODY, "{codec:?}");
                let error = decompress(codec, &stored, announced, 999).unwrap_err();
                assert!(error.to_string().contains("too large"), "{codec:?}: {error}");
            }
        }
    }

    #[test]
    fn a_body_of_another_size_than_announced_or_cut_off_is_an_error() {
        for (codec, stored) in compressed() {
            assert!(decompress(codec, &stored, Some(999), 2000).is_err(), "{codec:?}");
            assert!(decompress(codec, &stored, Some(1001), 2000).is_err(), "{codec:?}");
            assert!(decompress(codec, &stored[..stored.len() / 2], Some(1000), 2000).is_err(), "{codec:?}");
        }
    }
}
