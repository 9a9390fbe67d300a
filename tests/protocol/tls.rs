//! TLS, client certificates and the PROXY protocol.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    sync::Arc,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_proto::amqp::frame::PROTOCOL_HEADER;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use rustls::{
    ClientConfig, RootCertStore, SupportedProtocolVersion,
    pki_types::{CertificateDer, PrivateKeyDer},
    version::{TLS12, TLS13},
};

use super::{
    calls::{persistent, table},
    guest,
    wire::{Login, secured},
};
use crate::harness::{Cluster, Node, run};

struct Authority(CertifiedIssuer<'static, KeyPair>);

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".to_owned(), format!("{name}.example")]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Shop, Inc.");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\r\n{}\r\n-----END {label}-----\r\n", BASE64_STANDARD.encode(der))
}

impl Authority {
    fn new(name: &str, parent: Option<&Self>) -> Self {
        let (mut params, key) = (named(name), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(match parent {
            Some(parent) => CertifiedIssuer::signed_by(params, key, &parent.0).unwrap(),
            None => CertifiedIssuer::self_signed(params, key).unwrap(),
        })
    }

    fn issue(&self, name: &str) -> Identity {
        let key = KeyPair::generate().unwrap();
        let certificate = named(name).signed_by(&key, &self.0).unwrap();
        (vec![certificate.der().clone(), self.0.der().clone()], key.serialize_der().try_into().unwrap())
    }

    /// Writes the node's certificate alone, its key, and the authorities that it trusts.
    fn equip(&self, node: &Node, trusted: &[&Self]) {
        let (chain, key) = self.issue("broker");
        let trusted = trusted.iter().map(|authority| pem("CERTIFICATE", authority.0.der())).collect();
        let certificate = format!("\u{feff}{}", pem("CERTIFICATE", &chain[0]));
        for (name, text) in
            [("cert", certificate), ("key", pem("PRIVATE KEY", key.secret_der())), ("ca", trusted)]
        {
            std::fs::write(node.home.join(name), text).unwrap();
        }
    }

    fn trusting(
        &self,
        version: &'static SupportedProtocolVersion,
        own: Option<Identity>,
    ) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[allow(deprecated, reason = "ring is what the broker has")]
        let provider = rustls::crypto::ring::default_provider().into();
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots);
        Arc::new(match own {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).unwrap(),
            None => builder.with_no_client_auth(),
        })
    }
}

/// Returns the addresses for AMQP and HTTP.
fn configure(cluster: &mut Cluster, more: &str) -> [SocketAddr; 2] {
    let [amqps, https] = [20, 21].map(|index| SocketAddr::from(([127, 0, 0, 1], cluster.ports.get(index))));
    let home = cluster.folder.path().display().to_string();
    cluster["n1"].configure(&format!(
        "listeners.ssl.1 = {amqps}\nmanagement.ssl.port = {}\nssl_options.certfile = {home}/cert
         ssl_options.keyfile = {home}/key\nssl_options.cacertfile = {home}/ca\n{more}",
        https.port()
    ));
    [amqps, https]
}

/// Whether the broker answers the protocol header.
fn greets(address: SocketAddr, tls: Arc<ClientConfig>) -> bool {
    let mut stream = secured(TcpStream::connect(address).unwrap(), tls);
    stream.write_all(&PROTOCOL_HEADER).and_then(|()| stream.read_exact(&mut [0])).is_ok()
}

#[test]
fn messages_and_the_api_pass_through_either_version_of_tls() {
    let (mut cluster, root) = (Cluster::plan(1), Authority::new("root", None));
    let intermediate = Authority::new("intermediate", Some(&root));
    intermediate.equip(&cluster["n1"], &[&root, &intermediate]);
    let [amqps, https] = configure(&mut cluster, "");
    cluster.start_all();
    for version in [&TLS12, &TLS13] {
        let tls = root.trusting(version, None);
        let mut client = Login { tls: Some(tls.clone()), ..Login::guest(amqps, "/") }.connect();
        client.declare("q", table! {});
        // More than the socket holds, so that the last records have to wait for room.
        let body = "x".repeat(12 << 20);
        client.publish(("", "q"), &persistent(), &body);
        assert!(client.drain("q") == [body]);

        let (mut stream, mut response) = (secured(TcpStream::connect(https).unwrap(), tls), String::new());
        let login = BASE64_STANDARD.encode("guest:guest");
        write!(
            stream,
            "GET /api/whoami HTTP/1.1\r\nhost: x\r\nconnection: close\r\nauthorization: Basic {login}\r\n\r\n"
        )
        .unwrap();
        stream.read_to_string(&mut response).unwrap();
        assert!(response.starts_with("HTTP/1.1 200") && response.contains("\"guest\""), "{response}");
    }
    let mut plain = Login::guest(amqps, "/").dial();
    plain.send_bytes(&PROTOCOL_HEADER);
    assert_eq!(plain.read_to_end().first(), Some(&21), "a TLS alert, and no AMQP");
}

#[test]
fn verified_certificate_names_the_user() {
    let (mut cluster, root) = (Cluster::plan(1), Authority::new("root", None));
    root.equip(&cluster["n1"], &[&root]);
    let rules = "ssl_options.verify = verify_peer\nauth_mechanisms.1 = EXTERNAL";
    for (from, user) in [
        ("", r"CN=till,O=Shop\, Inc."),
        ("ssl_cert_login_from = common_name", "till"),
        ("ssl_cert_login_from = subject_alternative_name\nssl_cert_login_san_index = 1", "till.example"),
    ] {
        let [amqps, _] = configure(&mut cluster, &format!("{rules}\n{from}"));
        cluster.start_all();
        let refused = |own, mechanism| {
            let login =
                Login { tls: Some(root.trusting(&TLS13, own)), mechanism, ..Login::guest(amqps, "/") };
            login.try_connect().err().map(|refusal| refusal.code)
        };
        assert_eq!(refused(Some(root.issue("till")), "EXTERNAL"), Some(403));
        cluster["n1"].ctl(&["add_user", user, "unused"]).success();
        cluster["n1"].ctl(&["set_permissions", user, ".*", ".*", ".*"]).success();
        assert_eq!(refused(Some(root.issue("till")), "EXTERNAL"), None);
        assert_eq!([refused(None, "EXTERNAL"), refused(None, "PLAIN")], [Some(503); 2]);
        cluster["n1"].stop();
    }
}

#[test]
fn client_without_a_fitting_certificate_or_version_is_refused() {
    let (mut cluster, root) = (Cluster::plan(1), Authority::new("root", None));
    root.equip(&cluster["n1"], &[&root]);
    let [amqps, _] = configure(
        &mut cluster,
        "ssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = true
         ssl_options.depth = 0\nssl_options.versions.1 = tlsv1.3",
    );
    cluster.start_all();
    let admits = |version, issuer: Option<&Authority>| {
        greets(amqps, root.trusting(version, issuer.map(|issuer| issuer.issue("till"))))
    };
    assert!(admits(&TLS13, Some(&root)));
    assert!(!admits(&TLS12, Some(&root)));
    assert!(!admits(&TLS13, None));
    assert!(!admits(&TLS13, Some(&Authority::new("root", None))));
    assert!(!admits(&TLS13, Some(&Authority::new("intermediate", Some(&root)))));
}

#[test]
fn renewed_certificate_serves_new_connections_and_a_broken_one_does_not() {
    let (mut cluster, [old, new]) = (Cluster::plan(1), ["old", "new"].map(|name| Authority::new(name, None)));
    old.equip(&cluster["n1"], &[&old]);
    let [amqps, _] = configure(&mut cluster, "");
    cluster.start_all();
    let trusted = || [&old, &new].map(|authority| greets(amqps, authority.trusting(&TLS13, None)));
    let mut earlier = Login { tls: Some(old.trusting(&TLS13, None)), ..Login::guest(amqps, "/") }.connect();
    let node = &mut cluster["n1"];
    std::fs::write(node.home.join("key"), pem("PRIVATE KEY", new.issue("other").1.secret_der())).unwrap();
    assert_eq!(trusted(), [true, false]);
    node.await_log("keeping the earlier certificate");
    run(node.command().arg("--check")).assert_failure(1, "ssl_options.keyfile is not the key of");
    new.equip(node, &[&new]);
    assert_eq!(trusted(), [false, true]);
    earlier.declare("q", table! {});
}

#[test]
fn proxy_header_is_demanded_and_names_the_client() {
    let (mut cluster, root) = (Cluster::plan(1), Authority::new("root", None));
    root.equip(&cluster["n1"], &[&root]);
    let [amqps, _] = configure(&mut cluster, "proxy_protocol = true");
    cluster.start_all();
    let node = &cluster["n1"];
    let text = |client: &str| format!("PROXY TCP4 {client} 192.0.2.1 4000 5672\r\n").into_bytes();
    let binary = |client: [u8; 4]| {
        [&b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c"[..], &client, &[192, 0, 2, 1, 15, 160, 22, 40]].concat()
    };
    for (header, refusal) in [
        (text("127.0.0.1"), None),
        (binary([127, 0, 0, 1]), None),
        (text("192.0.2.7"), Some(403)),
        (binary([192, 0, 2, 8]), Some(403)),
        (b"PROXY UNKNOWN\r\n".to_vec(), Some(403)),
    ] {
        let secure = Login { tls: Some(root.trusting(&TLS13, None)), ..Login::guest(amqps, "/") };
        for login in [guest(node), secure] {
            let outcome = Login { preamble: header.clone(), ..login }.try_connect();
            assert_eq!(outcome.err().map(|refusal| refusal.code), refusal);
        }
    }
    node.await_log("from=192.0.2.7:4000");
    node.await_log("from=192.0.2.8:4000");
    let mut direct = TcpStream::connect(node.amqp).unwrap();
    direct.write_all(&PROTOCOL_HEADER).unwrap();
    assert!(direct.read_exact(&mut [0]).is_err());
    node.await_log("no PROXY header");
}
