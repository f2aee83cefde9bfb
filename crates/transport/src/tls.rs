//! The two sides of a TLS handshake, each with a configuration that follows its files.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{ClientConfig, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::verifier::Trust;
use crate::{ClientAuth, Error, Settings, Stream};

/// For each file, what changes when it is written or replaced.
type Stamps = Vec<Option<(u64, u64, i64, i64)>>;

#[derive(Debug)]
struct Followed<T> {
    settings: Settings,
    loaded: Mutex<(Stamps, Arc<T>)>,
}

fn stamps(settings: &Settings) -> Stamps {
    let stamp = |file: std::fs::Metadata| (file.ino(), file.size(), file.ctime(), file.ctime_nsec());
    settings.files().map(|path| path.metadata().ok().map(stamp)).collect()
}

impl<T> Followed<T> {
    fn new(settings: Settings, load: impl Fn(&Settings) -> Result<T, Error>) -> Result<Arc<Self>, Error> {
        let loaded = Mutex::new((stamps(&settings), load(&settings)?.into()));
        Ok(Self { settings, loaded }.into())
    }

    /// Files that cannot be used, such as ones that are half written, leave the last good ones in force.
    fn current(&self, load: impl Fn(&Settings) -> Result<T, Error>) -> Arc<T> {
        let mut loaded = self.loaded.lock();
        let now = stamps(&self.settings);
        if now != loaded.0 {
            loaded.0 = now;
            match load(&self.settings) {
                Ok(config) => {
                    let files = Vec::from_iter(self.settings.files().map(|path| path.display().to_string()));
                    tracing::info!("read {} again", files.join(" and "));
                    loaded.1 = config.into();
                }
                Err(Error { cause, help }) => {
                    tracing::warn!("keeping the certificates in use, since {cause}\n  help: {help}")
                }
            }
        }
        loaded.1.clone()
    }
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

fn identity(settings: &Settings) -> Result<Option<Identity>, Error> {
    settings.identity.as_ref().map(|(key, chain)| Ok((chain.certificates()?, key.private_key()?))).transpose()
}

fn no_suite(error: rustls::Error) -> Error {
    Error::new(error, "give ssl.cipher.suites a suite of a version in ssl.enabled.protocols")
}

fn unfit_key(settings: &Settings, error: rustls::Error) -> Error {
    let source = settings.identity.as_ref().map(|(key, _)| key.to_string()).unwrap_or_default();
    Error::new(
        format!("the key and the certificate of {source} cannot be used: {error}"),
        "the first certificate must be the key's own, of X.509 version 3, and an RSA key needs 2048 bits",
    )
}

#[derive(Clone, Debug)]
pub struct Acceptor(Arc<Followed<ServerConfig>>, ClientAuth);

impl Acceptor {
    pub fn new(settings: Settings, client_auth: ClientAuth) -> Result<Self, Error> {
        Ok(Self(Followed::new(settings, |settings| Self::load(settings, client_auth))?, client_auth))
    }

    fn load(settings: &Settings, client_auth: ClientAuth) -> Result<ServerConfig, Error> {
        let (chain, key) = identity(settings)?.ok_or_else(|| {
            Error::new(
                "TLS needs a key",
                "give ssl.keystore.location a PEM file with a key and its certificates",
            )
        })?;
        let verifier = match (client_auth, &settings.trust) {
            (ClientAuth::None, _) => WebPkiClientVerifier::no_client_auth(),
            // The system's authorities would vouch for anybody.
            (_, None) => {
                let help = "give ssl.truststore.location a PEM file with the authority that signs them";
                return Err(Error::new("ssl.client.auth asks for certificates, but none is trusted", help));
            }
            (_, Some(_)) => {
                let roots = Trust::load(settings)?.roots.into();
                let mut builder =
                    WebPkiClientVerifier::builder_with_provider(roots, settings.provider.clone());
                if client_auth == ClientAuth::Requested {
                    builder = builder.allow_unauthenticated();
                }
                builder.build().map_err(|error| Error::new(error, "check ssl.truststore.location"))?
            }
        };
        let mut config = ServerConfig::builder_with_provider(settings.provider.clone())
            .with_protocol_versions(&settings.versions)
            .map_err(no_suite)?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .map_err(|error| unfit_key(settings, error))?;
        // Connections last long, and each new one should have its certificate checked.
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok(config)
    }

    pub fn client_auth(&self) -> ClientAuth {
        self.1
    }

    /// It waits as long as the other side does.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        let config = self.0.current(|settings| Self::load(settings, self.1));
        Ok(TlsStream::from(TlsAcceptor::from(config).accept(socket).await.map_err(explain)?).into())
    }
}

#[derive(Clone, Debug)]
pub struct Connector(Arc<Followed<ClientConfig>>);

impl Connector {
    pub fn new(settings: Settings) -> Result<Self, Error> {
        Followed::new(settings, Self::load).map(Self)
    }

    fn load(settings: &Settings) -> Result<ClientConfig, Error> {
        let builder = ClientConfig::builder_with_provider(settings.provider.clone())
            .with_protocol_versions(&settings.versions)
            .map_err(no_suite)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Trust::load(settings)?));
        match identity(settings)? {
            Some((chain, key)) => {
                builder.with_client_auth_cert(chain, key).map_err(|it| unfit_key(settings, it))
            }
            None => Ok(builder.with_no_client_auth()),
        }
    }

    /// An error of the kind `InvalidData` will not go away by itself.
    pub async fn connect(&self, host: &str, socket: TcpStream) -> io::Result<Stream> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|it| io::Error::new(io::ErrorKind::InvalidData, it))?;
        let connector = TlsConnector::from(self.0.current(Self::load));
        Ok(TlsStream::from(connector.connect(name, socket).await.map_err(explain)?).into())
    }
}

/// Puts the usual failures of a handshake in an operator's words.
fn explain(error: io::Error) -> io::Error {
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, NoCertificatesPresented};
    let cause = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(InvalidMessage(_)) => "it does not speak TLS".to_owned(),
        Some(NoCertificatesPresented) => {
            "it showed no certificate, and ssl.client.auth requires one".to_owned()
        }
        Some(InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
            "its certificate is not signed by an authority in ssl.truststore.location".to_owned()
        }
        Some(InvalidCertificate(why)) => format!("its certificate is not accepted: {why}"),
        Some(AlertReceived(alert)) => format!("it ended the TLS handshake with the alert {alert:?}"),
        _ => return error,
    };
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

impl Stream {
    /// Of the certificate that the other side showed and that was found good, as RFC 2253 spells it.
    pub fn subject(&self) -> Option<String> {
        self.tls(|stream| crate::subject::of(stream.get_ref().1.peer_certificates()?.first()?))
    }

    /// Bytes that only the two ends of this TLS session know. A proof that includes them cannot be relayed.
    pub fn binding(&self) -> Option<[u8; 32]> {
        const LABEL: &[u8] = b"EXPORTER-Channel-Binding";
        self.tls(|stream| match stream {
            TlsStream::Client(stream) => stream.get_ref().1.export_keying_material([0; 32], LABEL, None).ok(),
            TlsStream::Server(stream) => stream.get_ref().1.export_keying_material([0; 32], LABEL, None).ok(),
        })
    }
}
