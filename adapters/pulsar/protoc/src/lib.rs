//! Hands the `pulsar` crate's build script a protoc without compiling one.

use std::path::PathBuf;

/// `$PROTOC` if it is set, else a prebuilt protoc, else the one on `PATH`.
pub fn protoc() -> PathBuf {
    std::env::var_os("PROTOC")
        .map(PathBuf::from)
        .or_else(|| protoc_bin_vendored::protoc_bin_path().ok())
        .unwrap_or_else(|| "protoc".into())
}
