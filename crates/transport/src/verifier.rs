//! Whom to trust. It is rustls's own check of a server, with the two freedoms that Kafka's clients have: the
//! host's name may go unchecked, and a server's own certificate may be in the truststore.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::{Error, Settings};

#[derive(Debug)]
pub(crate) struct Trust {
    pub roots: RootCertStore,
    /// Those of the truststore. The system's are only authorities.
    listed: Vec<CertificateDer<'static>>,
    checks_host: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn load(settings: &Settings) -> Result<Self, Error> {
        let listed = settings.trust.as_ref().map(|source| source.certificates()).transpose()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            listed.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
        );
        if roots.is_empty() {
            let source = settings.trust.as_ref().map_or("this system".to_owned(), ToString::to_string);
            let help = "give ssl.truststore.location a PEM file with the authority's certificate";
            return Err(Error::new(format!("{source} has no certificate that can be trusted"), help));
        }
        let algorithms = settings.provider.signature_verification_algorithms;
        Ok(Self { roots, listed: listed.unwrap_or_default(), checks_host: settings.checks_host, algorithms })
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        between: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(own)?;
        if !self.listed.iter().any(|listed| listed[..] == own[..]) {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                between,
                now,
                self.algorithms.all,
            )?;
        }
        if self.checks_host {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
