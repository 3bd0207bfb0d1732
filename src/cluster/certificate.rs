//! A client certificate and its key, in any version of X.509.

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::CN;

pub struct ClientCertificate {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl ClientCertificate {
    /// Each text may hold other blocks too: kubelet keeps both in one file.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(chain).flatten().collect();
        anyhow::ensure!(!chain.is_empty(), "the client certificate is not in PEM");
        let key = PrivateKeyDer::from_pem_slice(key).ok().context("the client key is not an unencrypted key in PEM")?;
        // Go tells a key's format from its contents, whatever its label says.
        let key = PrivateKeyDer::try_from(key.secret_der().to_vec()).unwrap_or(key);
        Ok(Self { chain, key })
    }

    /// `NAME`, if the subject's common name is `system:node:NAME`.
    pub fn node_name(&self) -> Option<String> {
        let subject = self.parsed()?.tbs_certificate.subject;
        let name = subject.0.iter().flat_map(|part| part.0.iter()).rfind(|part| part.oid == CN)?;
        Some(str::from_utf8(name.value.value()).ok()?.strip_prefix("system:node:")?.to_owned())
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        Timestamp::UNIX_EPOCH.checked_add(self.parsed()?.tbs_certificate.validity.not_after.to_unix_duration()).ok()
    }

    fn parsed(&self) -> Option<Certificate> {
        Certificate::from_der(self.chain.first()?).ok()
    }

    /// rustls's usual way first parses the certificate, and refuses version 1. It is the server's to judge.
    pub fn present(self, tls: &mut ClientConfig) -> Result<()> {
        let key = tls.crypto_provider().key_provider.load_private_key(self.key);
        let key = key.context("the client key must be RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519")?;
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(self.chain, key)));
        Ok(())
    }
}
