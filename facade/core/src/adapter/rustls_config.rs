//! The `tls` table for the adapters whose sockets use rustls.

use std::sync::Arc;

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::{
    error::Result,
    settings::{Section, Tls},
};

/// The settings of a rustls client, from the files that the `tls` table names. Errors point into `section`.
///
/// It uses the ring provider, and installs none for the process.
pub fn rustls_config(tls: &Tls, section: &Section) -> Result<Arc<ClientConfig>> {
    let unusable =
        |key: &str, why: &dyn std::fmt::Display| section.error(key, format_args!("cannot be used: {why}"));
    let certificates = |key, path| {
        let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        found.ok().filter(|found| !found.is_empty()).ok_or_else(|| unusable(key, &"it holds no certificate"))
    };
    let mut roots = RootCertStore::empty();
    match tls.ca_file() {
        Some(path) => certificates("tls.ca_file", path)?
            .into_iter()
            .try_for_each(|root| roots.add(root))
            .map_err(|why| unusable("tls.ca_file", &why))?,
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    // Naming the provider keeps this working when a program links two of them.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(|why| unusable("tls", &why))?
        .with_root_certificates(roots);
    Ok(Arc::new(match tls.identity() {
        Some((chain, key)) => {
            let key = PrivateKeyDer::from_pem_file(key)
                .map_err(|_| unusable("tls.key_file", &"it holds no private key"))?;
            builder.with_client_auth_cert(certificates("tls.cert_file", chain)?, key).map_err(
                |why| match why {
                    rustls::Error::InvalidCertificate(_) => unusable(
                        "tls.cert_file",
                        &format_args!("{why}; give an X.509 certificate of version 3"),
                    ),
                    _ => unusable("tls.key_file", &why),
                },
            )?
        }
        None => builder.with_no_client_auth(),
    }))
}
