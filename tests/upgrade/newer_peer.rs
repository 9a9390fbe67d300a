//! Plays a node of a later version. It derives its certificate by code of its own, which pins the part of the
//! protocol that has to stay for two versions to tell each other apart.

use std::net::SocketAddr;
use std::sync::Arc;

use hyper_util::rt::TokioIo;
use leveret_proto::control::{Frame, Hello, control_client::ControlClient};
use prost::Message;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ED25519};
use ring::hkdf;
use rustls::{ClientConfig, RootCertStore, pki_types::PrivatePkcs8KeyDer};
use tokio_rustls::TlsConnector;
use tonic::{Request, Status, metadata::MetadataValue, transport::Endpoint};

use crate::harness::*;

const NAME: &str = "node.leveret.invalid";

fn credentials() -> TlsConnector {
    let mut document = [0; 48];
    document[..16].copy_from_slice(b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20");
    let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, b"leveret cluster secret").extract(SECRET.as_bytes());
    secret.expand(&[b"certificate authority"], hkdf::HKDF_SHA256).unwrap().fill(&mut document[16..]).unwrap();
    let key = KeyPair::from_pkcs8_der_and_sign_algo(&document[..].into(), &PKCS_ED25519).unwrap();
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Leveret cluster");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let authority = CertifiedIssuer::self_signed(params, key).unwrap();

    let key = KeyPair::generate_for(&PKCS_ED25519).unwrap();
    let own = CertificateParams::new([NAME.to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone()).unwrap();
    #[allow(deprecated, reason = "ring is what the broker has")]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    Arc::new(builder.with_client_auth_cert(vec![own.der().clone()], key).unwrap()).into()
}

#[tokio::main(flavor = "current_thread")]
async fn introduce(address: SocketAddr, protocol: u32) -> Option<Status> {
    let connect = tower::service_fn(move |_| async move {
        let socket = tokio::net::TcpStream::connect(address).await?;
        credentials().connect(NAME.try_into().unwrap(), socket).await.map(TokioIo::new)
    });
    let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap().timeout(PATIENCE);
    let mut client = ControlClient::new(endpoint.connect_with_connector(connect).await.unwrap());
    let hello = Hello { protocol, node: 9, boot: 1, name: "future".into(), ..Hello::default() };
    let mut request = Request::new(Frame::default());
    request.metadata_mut().insert_bin("leveret-hello-bin", MetadataValue::from_bytes(&hello.encode_to_vec()));
    client.introduce(request).await.err()
}

#[test]
fn newer_peer_is_refused_and_both_sides_learn_why() {
    let mut cluster = Cluster::plan(1);
    cluster.list_peers(1);
    cluster.start_all();
    let node = &cluster["n1"];
    assert!(introduce(node.cluster, 2).is_none(), "a peer of this version is refused");
    let reason = "n1 speaks peer protocol 2 and future speaks 3";
    assert_eq!(introduce(node.cluster, 3).unwrap().message(), reason);
    node.await_log(reason);
    assert_eq!(node.api("GET", "nodes", "").1.as_array().unwrap().len(), 1);
    assert!(node.is_ready());
}
