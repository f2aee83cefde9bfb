//! A certificate authority for one test.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

fn named(name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().map(ToString::to_string))).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Harbour");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = named(name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn truststore(&self) -> String {
        self.0.pem()
    }

    /// For the subject `CN=name,O=Harbour` at 127.0.0.1.
    pub fn keystore(&self, name: &str) -> String {
        self.keystore_at(name, "127.0.0.1")
    }

    pub fn keystore_at(&self, name: &str, host: &str) -> String {
        let key = KeyPair::generate().unwrap();
        key.serialize_pem() + &named(name, &[host]).signed_by(&key, &self.0).unwrap().pem()
    }
}
