//! The root certificates against which a receiver's certificate is checked.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::small_file;

const MAX_BUNDLE_BYTES: u64 = 8 << 20;
/// Where Debian, Fedora, SUSE and Alpine keep their root certificates.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

fn read(path: &Path) -> anyhow::Result<RootCertStore> {
    let pem = small_file::read(path, MAX_BUNDLE_BYTES)
        .with_context(|| format!("cannot read the CA file {}", path.display()))?;
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&pem).flatten().collect();
    ensure!(!certificates.is_empty(), "the CA file {} holds no certificate; it must be PEM", path.display());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Ok(roots)
}

/// Returns Mozilla's roots, which are built in.
pub(super) fn built_in_roots() -> RootCertStore {
    RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() }
}

/// Returns the roots in `ca_file`, or else those in `SSL_CERT_FILE`, the system's, or the built-in ones.
pub(super) fn roots(ca_file: Option<&Path>) -> anyhow::Result<RootCertStore> {
    let from_environment = std::env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
    match ca_file.or(from_environment.as_deref()) {
        Some(path) => read(path),
        None => Ok(SYSTEM_BUNDLES.iter().find_map(|path| read(Path::new(path)).ok()).unwrap_or_else(built_in_roots)),
    }
}
