//! Kafka's `ssl.*` keys, which mean the same to a broker and to a client.

use std::path::Path;
use std::sync::Arc;

use rustls::SupportedProtocolVersion;
use rustls::crypto::CryptoProvider;
use rustls::version::{TLS12, TLS13};

use crate::Error;
use crate::pem::{Source, Store};

/// One of Kafka's four security protocols.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Protocol {
    pub tls: bool,
    pub sasl: bool,
}

impl Protocol {
    pub const NAMES: &str = "PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL";

    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim().to_ascii_uppercase();
        let (sasl, rest) = name.strip_prefix("SASL_").map_or((false, &*name), |rest| (true, rest));
        matches!(rest, "PLAINTEXT" | "SSL").then_some(Self { tls: rest == "SSL", sasl })
    }
}

/// Whether a server asks for its clients' certificates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// Where the private key is, and where its certificates are.
    pub(crate) identity: Option<(Source, Source)>,
    /// `None` is the system's.
    pub(crate) trust: Option<Source>,
    pub(crate) checks_host: bool,
    pub(crate) versions: Vec<&'static SupportedProtocolVersion>,
    pub(crate) provider: Arc<CryptoProvider>,
}

fn items(list: &str) -> Vec<&str> {
    list.split(',').map(str::trim).collect()
}

impl Settings {
    /// The keys that [`Self::read`] asks for.
    pub const KEYS: [&str; 10] = [
        "ssl.cipher.suites",
        "ssl.enabled.protocols",
        "ssl.endpoint.identification.algorithm",
        "ssl.keystore.certificate.chain",
        "ssl.keystore.key",
        "ssl.keystore.location",
        "ssl.keystore.type",
        "ssl.truststore.certificates",
        "ssl.truststore.location",
        "ssl.truststore.type",
    ];

    pub fn read(get: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let given =
            |key: &str| get(key).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let inline = |key: &'static str| given(key).map(|text| Source::Inline(key, text));
        let file = |store: Store| {
            let Some(path) = given(&format!("{}.location", store.key())) else { return Ok(None) };
            match given(&format!("{}.type", store.key())).filter(|kind| !kind.eq_ignore_ascii_case("PEM")) {
                Some(kind) => Err(store.needs_converting(Path::new(&path), &kind.to_uppercase())),
                None => Ok(Some(Source::File(store, path.into()))),
            }
        };
        let identity = match (inline("ssl.keystore.key"), inline("ssl.keystore.certificate.chain")) {
            (Some(key), Some(chain)) => Some((key, chain)),
            (None, None) => file(Store::Keys)?.map(|both| (both.clone(), both)),
            _ => {
                let cause = "ssl.keystore.key and ssl.keystore.certificate.chain go together";
                return Err(Error::new(cause, "give both, or one file with both in ssl.keystore.location"));
            }
        };
        let trust = match inline("ssl.truststore.certificates") {
            None => file(Store::Trust)?,
            inline => inline,
        };

        let wanted = given("ssl.enabled.protocols").unwrap_or("TLSv1.2,TLSv1.3".into());
        let known = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)].into_iter();
        let versions = Vec::from_iter(known.filter(|it| items(&wanted).contains(&it.0)).map(|it| it.1));
        if versions.is_empty() {
            let cause = format!("ssl.enabled.protocols is {wanted:?}, none of which Tidelog speaks");
            return Err(Error::new(cause, "give TLSv1.2, TLSv1.3 or both"));
        }

        #[expect(
            deprecated,
            reason = "it lacks post-quantum key exchange, but the other provider is a far larger build"
        )]
        let mut provider = rustls::crypto::ring::default_provider();
        if let Some(wanted) = given("ssl.cipher.suites") {
            let name =
                |it: &rustls::SupportedCipherSuite| format!("{:?}", it.suite()).replace("TLS13_", "TLS_");
            let all = Vec::from_iter(provider.cipher_suites.iter().map(name)).join(",");
            provider.cipher_suites.retain(|suite| items(&wanted).contains(&&*name(suite)));
            if provider.cipher_suites.is_empty() {
                return Err(Error::new(
                    "ssl.cipher.suites names none that Tidelog has",
                    format!("choose from {all}"),
                ));
            }
        }
        // Kafka's way to turn the check off is an empty value.
        let checks_host =
            get("ssl.endpoint.identification.algorithm").is_none_or(|name| !name.trim().is_empty());
        Ok(Self { identity, trust, checks_host, versions, provider: provider.into() })
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        self.identity.iter().map(|(key, _)| key).chain(&self.trust).filter_map(Source::path)
    }
}
