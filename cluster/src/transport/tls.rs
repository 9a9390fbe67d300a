//! Mutual TLS from the cluster secret: every node derives the same certificate authority from it, and
//! signs a fresh key of its own at each start.

use std::io;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ED25519};
use ring::hkdf;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::cipher_suite;
use rustls::pki_types::{PrivatePkcs8KeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{AlertDescription, CertificateError, ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::Purpose;

/// The name in every node's certificate. Which member answers is checked by its hello.
const NODE_NAME: &str = "node.leveret.invalid";
const CONTROL_PROTOCOL: &[u8] = b"leveret-control";
/// A PKCS #8 document for Ed25519, up to its 32-byte seed (RFC 8410).
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
/// How much is encrypted ahead of one write to the socket.
const WRITE_BUFFER_BYTES: usize = 256 << 10;

type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub(super) struct Tls {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl Tls {
    pub fn derive(secret: &[u8]) -> Result<Self, Error> {
        let authority = authority(secret)?;
        let key = KeyPair::generate_for(&PKCS_ED25519)?;
        let certificate = CertificateParams::new([NODE_NAME.to_owned()])?.signed_by(&key, &authority)?;
        let chain = vec![certificate.der().clone()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());

        let mut roots = RootCertStore::empty();
        roots.add(authority.der().clone())?;
        let roots = Arc::new(roots);
        let cipher_suites =
            vec![cipher_suite::TLS13_AES_128_GCM_SHA256, cipher_suite::TLS13_CHACHA20_POLY1305_SHA256];
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler")]
        let defaults = rustls::crypto::ring::default_provider();
        let provider = Arc::new(CryptoProvider { cipher_suites, ..defaults });

        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), key.clone_key().into())?;
        server.send_tls13_tickets = 0;
        server.alpn_protocols = vec![CONTROL_PROTOCOL.into()];
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key.into())?;
        Ok(Self { connector: Arc::new(client).into(), acceptor: Arc::new(server).into() })
    }

    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
        purpose: Purpose,
    ) -> io::Result<client::TlsStream<S>> {
        let name = ServerName::try_from(NODE_NAME).map_err(io::Error::other)?;
        let protocols = Vec::from_iter((purpose == Purpose::Control).then(|| CONTROL_PROTOCOL.into()));
        let mut stream = self.connector.with_alpn(protocols).connect(name, socket).await?;
        stream.get_mut().1.set_buffer_limit(Some(WRITE_BUFFER_BYTES));
        Ok(stream)
    }

    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
    ) -> io::Result<(server::TlsStream<S>, Purpose)> {
        let mut stream = self.acceptor.accept(socket).await?;
        stream.get_mut().1.set_buffer_limit(Some(WRITE_BUFFER_BYTES));
        let purpose = stream.get_ref().1.alpn_protocol().map_or(Purpose::Other, |_| Purpose::Control);
        Ok((stream, purpose))
    }
}

fn authority(secret: &[u8]) -> Result<CertifiedIssuer<'static, KeyPair>, Error> {
    let mut seed = [0; 32];
    hkdf::Salt::new(hkdf::HKDF_SHA256, b"leveret cluster secret")
        .extract(secret)
        .expand(&[b"certificate authority"], hkdf::HKDF_SHA256)
        .and_then(|material| material.fill(&mut seed))
        .map_err(|_| "cannot derive a key from the cluster secret")?;
    let document = PrivatePkcs8KeyDer::from([&PKCS8_PREFIX[..], &seed].concat());
    let key = KeyPair::from_pkcs8_der_and_sign_algo(&document, &PKCS_ED25519)?;
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Leveret cluster");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    Ok(CertifiedIssuer::self_signed(params, key)?)
}

/// Whether a handshake failed because one side's certificate came from another secret.
pub(super) fn secret_differs(error: &io::Error) -> bool {
    matches!(
        error.get_ref().and_then(|inner| inner.downcast_ref()),
        Some(
            rustls::Error::InvalidCertificate(CertificateError::BadSignature)
                | rustls::Error::AlertReceived(AlertDescription::DecryptError)
        )
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn shake_hands(client: &Tls, server: &Tls) -> (io::Result<()>, io::Result<()>) {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (client, server) = tokio::join!(client.connect(near, Purpose::Other), server.accept(far));
        (client.map(drop), server.map(drop))
    }

    #[tokio::test]
    async fn same_secret_is_accepted() {
        let (client, server) = shake_hands(&Tls::derive(b"a").unwrap(), &Tls::derive(b"a").unwrap()).await;
        client.and(server).unwrap();
    }

    #[tokio::test]
    async fn handshake_tells_the_purpose() {
        let tls = Tls::derive(b"a").unwrap();
        for purpose in [Purpose::Control, Purpose::Other] {
            let (near, far) = tokio::io::duplex(1 << 16);
            let (_client, server) = tokio::join!(tls.connect(near, purpose), tls.accept(far));
            assert_eq!(server.unwrap().1, purpose);
        }
    }

    #[tokio::test]
    async fn both_sides_learn_that_the_secret_differs() {
        let (client, server) = shake_hands(&Tls::derive(b"a").unwrap(), &Tls::derive(b"b").unwrap()).await;
        assert!(secret_differs(&client.unwrap_err()));
        assert!(secret_differs(&server.unwrap_err()));
    }

    #[tokio::test]
    async fn client_that_trusts_the_server_still_needs_the_secret() {
        let server = Tls::derive(b"a").unwrap();
        let mut config = ClientConfig::clone(server.connector.config());
        let stranger = Tls::derive(b"b").unwrap();
        config.client_auth_cert_resolver = stranger.connector.config().client_auth_cert_resolver.clone();
        let client = Tls { connector: Arc::new(config).into(), ..stranger };
        assert!(secret_differs(&shake_hands(&client, &server).await.1.unwrap_err()));
    }
}
