//! Makes one request to kubelet's port, and looks at the certificate that it serves.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::text::causes;

pub enum Reply {
    Refused(io::Error),
    /// The TLS handshake failed, or what followed was not HTTP.
    Broken(String),
    /// `names_address` is whether the certificate is valid for the address that was asked.
    Answered {
        status: u16,
        names_address: bool,
    },
}

/// Sends no credentials, so any status shows that kubelet is there.
pub async fn probe(address: SocketAddr) -> Reply {
    match TcpStream::connect(address).await {
        Ok(stream) => request(stream, address.ip()).await.unwrap_or_else(|error| Reply::Broken(causes(error.as_ref()))),
        Err(error) => Reply::Refused(error),
    }
}

async fn request(stream: TcpStream, address: IpAddr) -> Result<Reply> {
    #[allow(deprecated, reason = "it takes ring, as kube does, and rustls now prefers post-quantum providers")]
    let config = rustls::ClientConfig::builder();
    let schemes = config.crypto_provider().signature_verification_algorithms.supported_schemes();
    let config =
        config.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(schemes))).with_no_client_auth();
    let name = ServerName::from(address);
    let mut stream = tokio_rustls::TlsConnector::from(Arc::new(config)).connect(name.clone(), stream).await?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let certificate = certificate.and_then(|der| rustls::server::ParsedCertificate::try_from(der).ok());
    let names_address =
        certificate.is_some_and(|certificate| rustls::client::verify_server_name(&certificate, &name).is_ok());
    let mut line = *b"HTTP/1.0 000";
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await?;
    stream.read_exact(&mut line).await?;
    Ok(Reply::Answered { status: str::from_utf8(&line[9..])?.parse()?, names_address })
}

/// The certificate is what is being examined. Nothing is entrusted to the connection.
#[derive(Debug)]
struct AnyCertificate(Vec<SignatureScheme>);

type Checked<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Checked<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}
