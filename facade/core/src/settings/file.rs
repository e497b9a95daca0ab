//! Reading the files of a configuration.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

/// The most that `mq.toml`, or a secret or a certificate that it names, may have.
pub const MAX_FILE_BYTES: usize = 8 << 20;

/// The bytes of a file. Reading stops at the limit, since a device or a pipe may have no end.
pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(bytes)
}
