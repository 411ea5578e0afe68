//! The certificates that a receiver's must come from.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use ureq::tls::{PemItem, RootCerts, parse_pem};

/// Debian's, Fedora's, SUSE's and Alpine's.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

fn read(path: &Path) -> anyhow::Result<RootCerts> {
    let pem = super::client::read_small(path, 8 << 20)
        .with_context(|| format!("cannot read the CA file {}", path.display()))?;
    let certificates: Vec<_> = parse_pem(&pem)
        .filter_map(|item| if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None })
        .collect();
    ensure!(!certificates.is_empty(), "the CA file {} holds no certificate; it must be PEM", path.display());
    Ok(RootCerts::new_with_certs(&certificates))
}

/// Those in `ca_file`, or else the system's, or else Mozilla's, which are built in.
pub(super) fn roots(ca_file: Option<&Path>) -> anyhow::Result<RootCerts> {
    let of_environment = std::env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
    let of_system = || SYSTEM_BUNDLES.iter().find_map(|path| read(Path::new(path)).ok()).unwrap_or(RootCerts::WebPki);
    ca_file.or(of_environment.as_deref()).map_or_else(|| Ok(of_system()), read)
}
