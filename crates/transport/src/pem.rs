//! Keys and certificates in PEM, and what to say about any other store.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Error;

const MAX_FILE_BYTES: u64 = 16 << 20;
const DASHES: &str = "-----";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Store {
    Keys,
    Trust,
}

#[derive(Clone)]
pub(crate) enum Source {
    File(Store, PathBuf),
    /// With the setting that holds it.
    Inline(&'static str, String),
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(store, path) => write!(formatter, "{} ({}.location)", path.display(), store.key()),
            Self::Inline(key, _) => formatter.write_str(key),
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

fn quoted(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}

impl Store {
    pub fn key(self) -> &'static str {
        match self {
            Self::Keys => "ssl.keystore",
            Self::Trust => "ssl.truststore",
        }
    }

    pub fn needs_converting(self, path: &Path, kind: &str) -> Error {
        let (key, from) = (self.key(), quoted(path));
        let command = match self {
            Self::Keys if kind == "PKCS12" => format!("openssl pkcs12 -in {from} -nodes -out keystore.pem"),
            Self::Keys => format!(
                "keytool -importkeystore -srckeystore {from} -destkeystore keystore.p12 -deststoretype PKCS12 \
                 && openssl pkcs12 -in keystore.p12 -nodes -out keystore.pem"
            ),
            Self::Trust => format!("keytool -list -rfc -keystore {from} > truststore.pem"),
        };
        Error::new(
            format!("{} is a {kind} store, and Tidelog reads only PEM", path.display()),
            format!(
                "convert it with `{command}`, then set {key}.type=PEM and give {key}.location the new file"
            ),
        )
    }
}

impl Source {
    pub fn path(&self) -> Option<&Path> {
        if let Self::File(_, path) = self { Some(path) } else { None }
    }

    /// A properties file joins lines, so each marker is put back on a line of its own.
    fn text(&self) -> Result<String, Error> {
        let mut bytes = Vec::new();
        match self {
            Self::Inline(_, text) => bytes.extend(text.bytes()),
            Self::File(store, path) => {
                let read =
                    std::fs::File::open(path).and_then(|it| it.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
                let help = "check the path, and that this user may read the file";
                read.map_err(|error| Error::new(format!("cannot read {self}: {error}"), help))?;
                match bytes[..] {
                    [0xfe, 0xed, 0xfe, 0xed, ..] => return Err(store.needs_converting(path, "JKS")),
                    [0x30, 0x80..=0x84, ..] => return Err(store.needs_converting(path, "PKCS12")),
                    _ => {}
                }
            }
        }
        let is_marker = |part: &str| part.starts_with("BEGIN ") || part.starts_with("END ");
        let line = |part: &str| match is_marker(part) {
            true => format!("{DASHES}{part}{DASHES}\n"),
            false => part.split_whitespace().chain(["\n"]).collect(),
        };
        Ok(String::from_utf8_lossy(&bytes).split(DASHES).map(line).collect())
    }

    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(self.text()?.as_bytes()).collect();
        found.ok().filter(|found| !found.is_empty()).ok_or_else(|| {
            let help = "it needs whole blocks that start with -----BEGIN CERTIFICATE-----";
            Error::new(format!("{self} holds no certificate, or a damaged one"), help)
        })
    }

    pub fn private_key(&self) -> Result<PrivateKeyDer<'static>, Error> {
        let text = self.text()?;
        if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type:4,ENCRYPTED") {
            let from = self.path().map_or("FILE".to_owned(), quoted);
            return Err(Error::new(
                format!("the key in {self} is encrypted, which Tidelog cannot read"),
                format!(
                    "put the output of `openssl pkey -in {from}` in its place, readable by this user only"
                ),
            ));
        }
        // The parser's own message may quote the key.
        PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| {
            let help = "put the key and its certificates in one file: cat key.pem cert.pem > keystore.pem";
            Error::new(format!("{self} holds no private key"), help)
        })
    }
}
