//! TLS for clients and HTTP, and several listeners.

use tidelog_transport::{Connector, Settings};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::authority::Authority;
use super::{AUTHORIZER, Files, PASSWORD, basic, refusal_of, sasl};
use crate::broker::assert_mentions;
use crate::cli::shell::{Ran, Shell};
use crate::support::wire::Client;
use crate::support::{Broker, requests, tidelog};

struct Site {
    broker: Broker,
    files: Files,
    authority: Authority,
}

impl Site {
    fn start(settings: &[&str]) -> Self {
        let (files, authority) = (Files::new(), Authority::new("first"));
        let keys =
            format!("ssl.keystore.location={}", files.write("keystore.pem", authority.keystore("broker")));
        let trust =
            format!("ssl.truststore.location={}", files.write("truststore.pem", authority.truststore()));
        let mut broker = Broker::prepare(&[&["ssl.keystore.type=PEM", &keys, &trust], settings].concat());
        let mut command = tidelog();
        command.args(["serve", "--http", "https://127.0.0.1:0", "--data-dir"]);
        command.arg(broker.data_dir()).args(&broker.arguments);
        broker.spawn(command);
        assert!(broker.await_ready());
        Self { broker, files, authority }
    }

    /// The client properties for TLS.
    fn properties(&self, trusted: &Authority, keystore: Option<String>) -> String {
        let keys = keystore.map(|it| format!("ssl.keystore.location={}\n", self.files.write("own.pem", it)));
        let trust = self.files.write("trusted.pem", trusted.truststore());
        format!("security.protocol=SSL\nssl.truststore.location={trust}\n{}", keys.unwrap_or_default())
    }

    fn run(&self, listener: usize, properties: &str, line: &str) -> Ran {
        self.files.run(&self.broker.addresses()[listener], properties, line)
    }

    /// The status of `/nodes` over HTTPS. `None` if TLS failed.
    fn visit(&self, properties: &str, header: &str) -> Option<u16> {
        let value = |key: &str| {
            properties.lines().find_map(|it| Some(it.strip_prefix(key)?.strip_prefix('=')?.into()))
        };
        let connector = Connector::new(Settings::read(value).unwrap()).unwrap();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let socket = tokio::net::TcpStream::connect(self.broker.site().0).await.unwrap();
            let mut stream = connector.connect("127.0.0.1", socket).await.ok()?;
            stream.write_all(format!("GET /nodes HTTP/1.0\r\n{header}\r\n\r\n").as_bytes()).await.ok()?;
            stream.flush().await.ok()?;
            let mut start = *b"HTTP/1.0 000";
            stream.read_exact(&mut start).await.ok()?;
            str::from_utf8(&start[9..]).unwrap().parse().ok()
        })
    }
}

#[test]
fn new_certificates_take_effect_without_a_restart_and_broken_ones_do_not() {
    let site = Site::start(&["listeners=SSL://127.0.0.1:0,PLAINTEXT://127.0.0.1:0"]);
    let (plain, next) = (Shell::aimed_at(&site.broker.addresses()[1]), Authority::new("second"));
    let is_trusted_by = |authority| {
        let properties = site.properties(authority, None);
        [site.run(0, &properties, "topics list").code == Some(0), site.visit(&properties, "") == Some(200)]
    };
    assert_eq!([is_trusted_by(&site.authority), is_trusted_by(&next)], [[true; 2], [false; 2]]);
    plain.fill("orders", 0..1);
    let file = site.files.write("reader.properties", site.properties(&site.authority, None));
    let reader = Shell::aimed_at(site.broker.address())
        .spawn(&format!("consume orders --from start --command-config {file}"));
    reader.expect_lines(0..1);

    site.files.write("keystore.pem", &next.keystore("broker")[..300]);
    assert_eq!(is_trusted_by(&site.authority), [true; 2]);
    assert_mentions(&site.broker.log(), &["keeping the certificates in use", "keystore.pem"]);

    site.files.write("keystore.pem", next.keystore("broker"));
    assert_eq!([is_trusted_by(&site.authority), is_trusted_by(&next)], [[false; 2], [true; 2]]);
    // Large enough to go out by `sendfile` where there is no TLS.
    plain.fill("orders", 1..20_000);
    reader.expect_lines(1..20_000);
}

#[test]
fn a_client_certificate_is_a_principal_for_as_long_as_its_authority_is_trusted() {
    let site = Site::start(&[
        "listeners=SSL://127.0.0.1:0",
        "ssl.client.auth=required",
        "listener.name.http.ssl.client.auth=requested",
        "ssl.principal.mapping.rules=RULE:^CN=(root),.*$/$1/,DEFAULT",
        "super.users=User:root",
        AUTHORIZER,
    ]);
    let (own, other) = (&site.authority, Authority::new("other"));
    let showing = |keystore| site.properties(own, keystore);
    let ada = || site.run(0, &showing(Some(own.keystore("ada"))), "topics create orders");
    ada().exits(1, &["acls add"]);
    let grant = "acls add --allow-principal User:CN=ada,O=Harbour --operation All --topic orders";
    site.run(0, &showing(Some(own.keystore("root"))), grant).ok();
    ada().ok();
    assert_eq!(site.visit(&showing(Some(own.keystore("ada"))), ""), Some(200));
    assert_eq!(site.visit(&showing(None), ""), Some(401));

    let outsider = || site.run(0, &showing(Some(other.keystore("root"))), "acls list");
    site.run(0, &showing(None), "topics list").exits(1, &["ssl.keystore.location"]);
    outsider().exits(1, &["ssl.keystore.location"]);
    site.files.write("truststore.pem", other.truststore());
    outsider().ok();
    ada().exits(1, &["ssl.keystore.location"]);
}

#[test]
fn a_client_checks_the_brokers_name_unless_it_is_told_not_to() {
    let site = Site::start(&["listeners=SSL://127.0.0.1:0"]);
    site.files.write("keystore.pem", site.authority.keystore_at("broker", "elsewhere.example"));
    let properties = site.properties(&site.authority, None);
    site.run(0, &properties, "topics list").exits(1, &["elsewhere.example"]);
    site.run(0, &format!("{properties}ssl.endpoint.identification.algorithm="), "topics list").ok();
    Shell::aimed_at(site.broker.address()).run("topics list").exits(1, &["TLS"]);
}

#[test]
fn each_listener_has_its_own_protocol_settings_and_advertised_address() {
    let (files, outer) = (Files::new(), Authority::new("outer"));
    let site = Site::start(&[
        "listeners=INSIDE://127.0.0.1:0,DOCKER://127.0.0.1:0,OUTSIDE://127.0.0.1:0",
        "listener.security.protocol.map=INSIDE:PLAINTEXT,DOCKER:PLAINTEXT,OUTSIDE:SASL_SSL",
        "advertised.listeners=DOCKER://broker.example:29092",
        &format!(
            "listener.name.outside.ssl.keystore.location={}",
            files.write("outer.pem", outer.keystore("outer"))
        ),
    ]);
    let addresses = site.broker.addresses();
    let told = |listener: usize| {
        let broker = Client::connect(&addresses[listener]).ask(&requests::metadata(&[])).brokers.remove(0);
        format!("{}:{}", broker.host.as_str(), broker.port)
    };
    assert_eq!([told(0), told(1)], [&addresses[0], "broker.example:29092"]);

    Shell::aimed_at(&addresses[0]).pipe(PASSWORD, "users set ada").ok();
    let login = sasl("PLAIN", "ada", PASSWORD) + "security.protocol=SASL_SSL";
    assert_mentions(
        &site.run(2, &(site.properties(&outer, None) + &login), "cluster status").ok(),
        &[&addresses[2]],
    );
    let inner = site.properties(&site.authority, None);
    site.run(2, &format!("{inner}{login}"), "cluster status").exits(1, &["not signed by an authority"]);
    assert_eq!([PASSWORD, "wrong"].map(|it| site.visit(&inner, &basic("ada", it))), [Some(200), Some(401)]);
}

#[test]
fn a_store_that_is_not_pem_is_refused_with_the_command_that_converts_it() {
    let (files, authority) = (Files::new(), Authority::new("first"));
    let certificate_only = files.write("certificate.pem", authority.truststore());
    let jks = files.write("server.jks", b"\xfe\xed\xfe\xed\0\0\0\x02");
    let convert = format!("keytool -importkeystore -srckeystore '{jks}'");
    for (location, kind, saying) in [
        (&jks, "JKS", &*convert),
        (&jks, "PEM", &convert),
        (&files.write("server.p12", b"\x30\x82\x0a\x00"), "PEM", "openssl pkcs12 -in"),
        (&certificate_only, "PEM", "holds no private key"),
        (&format!("{jks}.absent"), "PEM", "cannot read"),
    ] {
        let store = [format!("ssl.keystore.location={location}"), format!("ssl.keystore.type={kind}")];
        assert_mentions(
            &refusal_of(&["listeners=SSL://127.0.0.1:0", &store[0], &store[1]]),
            &[location, saying],
        );
    }
}

#[test]
fn a_listener_that_is_open_to_other_machines_gets_a_warning() {
    for (settings, is_open) in [
        (&["listeners=0.0.0.0:0"][..], true),
        (&["listeners=0.0.0.0:0", AUTHORIZER, "allow.everyone.if.no.acl.found=true"], true),
        (&["listeners=0.0.0.0:0", AUTHORIZER], false),
        (&["listeners=SASL_PLAINTEXT://0.0.0.0:0"], false),
        (&["listeners=127.0.0.1:0"], false),
    ] {
        let log = Broker::start(settings).log();
        assert_eq!(log.contains("is open: whoever reaches"), is_open, "{settings:?}: {log}");
    }
}
