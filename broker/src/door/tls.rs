//! TLS for clients. A handshake uses the files as they are then, so renewing them takes no restart.

use std::{
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use rustls::{
    CipherSuite, ProtocolVersion, RootCertStore, ServerConfig, SupportedProtocolVersion,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tracing::{info, warn};

use super::{Certificate, Origin};
use crate::{config, lock, registry::TlsInfo};

/// By OpenSSL's names, which RabbitMQ's settings use.
const CIPHERS: [(&str, CipherSuite); 9] = [
    ("TLS_AES_256_GCM_SHA384", CipherSuite::TLS13_AES_256_GCM_SHA384),
    ("TLS_AES_128_GCM_SHA256", CipherSuite::TLS13_AES_128_GCM_SHA256),
    ("TLS_CHACHA20_POLY1305_SHA256", CipherSuite::TLS13_CHACHA20_POLY1305_SHA256),
    ("ECDHE-ECDSA-AES256-GCM-SHA384", CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-ECDSA-AES128-GCM-SHA256", CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
    ("ECDHE-RSA-AES256-GCM-SHA384", CipherSuite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-RSA-AES128-GCM-SHA256", CipherSuite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-RSA-CHACHA20-POLY1305", CipherSuite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
];

#[derive(Clone, Default)]
pub struct TlsSettings {
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub authorities: Option<PathBuf>,
    pub verify_peer: bool,
    pub demand_certificate: bool,
    /// The most certificates between a client's and the root.
    pub depth: Option<usize>,
    /// Empty for all, as are the ciphers.
    pub versions: Vec<&'static SupportedProtocolVersion>,
    pub ciphers: Vec<String>,
    pub honor_cipher_order: bool,
    pub no_session_reuse: bool,
}

pub struct Tls {
    /// What the keys of its settings begin with.
    prefix: &'static str,
    settings: TlsSettings,
    loaded: Mutex<(Stamps, Arc<ServerConfig>)>,
}

type Stamps = [Option<(u64, u64, i64, i64)>; 3];

impl Tls {
    pub fn load(prefix: &'static str, settings: &TlsSettings) -> Result<Arc<Self>> {
        let loaded = Mutex::new((settings.stamps(), settings.build(prefix)?));
        Ok(Arc::new(Self { prefix, settings: settings.clone(), loaded }))
    }

    /// Files that do not fit together, as in the middle of a renewal, leave the earlier ones in use.
    fn current(&self) -> Arc<ServerConfig> {
        let (stamps, config) = &mut *lock(&self.loaded);
        let now = self.settings.stamps();
        if std::mem::replace(stamps, now) != now {
            match self.settings.build(self.prefix) {
                Ok(renewed) => {
                    info!("the files of {} have changed: new connections use them", self.prefix);
                    *config = renewed;
                }
                Err(error) => warn!("keeping the earlier certificate: {error:#}"),
            }
        }
        config.clone()
    }

    pub async fn accept(&self, socket: TcpStream, origin: &mut Origin) -> io::Result<TlsStream<TcpStream>> {
        let stream = TlsAcceptor::from(self.current()).accept(socket).await?;
        let session = stream.get_ref().1;
        let mut chain =
            session.peer_certificates().unwrap_or_default().iter().map(|der| Certificate::parse(der));
        let own = chain.next().flatten();
        let between = chain.filter(|link| link.as_ref().is_none_or(|link| link.subject() != link.issuer()));
        if self.settings.depth.is_some_and(|depth| between.count() > depth) {
            return Err(io::Error::other(format!(
                "its certificate chain is longer than {}.depth",
                self.prefix
            )));
        }
        let suite = session.negotiated_cipher_suite().map(|suite| suite.suite());
        let is_latest = session.protocol_version() == Some(ProtocolVersion::TLSv1_3);
        origin.tls = Some(TlsInfo {
            ssl_protocol: Some(if is_latest { "tlsv1.3" } else { "tlsv1.2" }.into()),
            ssl_cipher: CIPHERS
                .iter()
                .find(|(_, known)| Some(*known) == suite)
                .map(|(name, _)| (*name).into()),
            peer_cert_subject: own.as_ref().map(Certificate::subject),
            peer_cert_issuer: own.as_ref().map(Certificate::issuer),
            peer_cert_validity: own.as_ref().map(Certificate::validity),
        });
        origin.certificate = own;
        Ok(stream)
    }
}

impl TlsSettings {
    fn stamps(&self) -> Stamps {
        [&self.certificate, &self.key, &self.authorities].map(|path| {
            let file = path.as_ref()?.metadata().ok()?;
            Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        })
    }

    fn build(&self, prefix: &str) -> Result<Arc<ServerConfig>> {
        let missing = |key| format!("a TLS listener needs {prefix}.{key}");
        let certificate = self.certificate.as_deref().with_context(|| missing("certfile"))?;
        let mut chain = certificates(certificate).with_context(|| format!("{prefix}.certfile"))?;
        let key = private_key(self.key.as_deref().unwrap_or(certificate))
            .with_context(|| format!("{prefix}.keyfile"))?;
        let authorities = self.authorities.as_deref().map(certificates).transpose();
        let authorities = authorities.with_context(|| format!("{prefix}.cacertfile"))?;
        complete(&mut chain, authorities.as_deref().unwrap_or_default());

        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler")]
        let mut provider = rustls::crypto::ring::default_provider();
        if !self.ciphers.is_empty() {
            let named =
                self.ciphers.iter().filter_map(|name| CIPHERS.iter().find(|(known, _)| known == name));
            let offered =
                named.filter_map(|(_, id)| provider.cipher_suites.iter().find(|suite| suite.suite() == *id));
            provider.cipher_suites = offered.copied().collect();
            let known = CIPHERS.map(|(name, _)| name).join(", ");
            ensure!(!provider.cipher_suites.is_empty(), "{prefix}.ciphers names none of {known}");
        }
        let provider = Arc::new(provider);
        let verifier = if self.verify_peer {
            let mut roots = RootCertStore::empty();
            for authority in authorities.with_context(|| missing("cacertfile to verify peers"))? {
                roots.add(authority).with_context(|| format!("{prefix}.cacertfile"))?;
            }
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
            if self.demand_certificate { verifier } else { verifier.allow_unauthenticated() }.build()?
        } else {
            ensure!(
                !self.demand_certificate,
                "{prefix}.fail_if_no_peer_cert needs {prefix}.verify = verify_peer"
            );
            WebPkiClientVerifier::no_client_auth()
        };
        let versions = if self.versions.is_empty() { rustls::ALL_VERSIONS } else { &self.versions };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .with_context(|| format!("{prefix}.ciphers has none for {prefix}.versions"))?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .with_context(|| {
                format!("{prefix}.keyfile is not the key of the first certificate in {prefix}.certfile")
            })?;
        config.ignore_client_order = self.honor_cipher_order;
        if self.no_session_reuse {
            config.session_storage = Arc::new(NoServerSessionStorage {});
        }
        Ok(config.into())
    }
}

/// RabbitMQ finds the intermediates of its own certificate in `cacertfile`, and many set-ups count on it.
fn complete(chain: &mut Vec<CertificateDer<'static>>, authorities: &[CertificateDer<'static>]) {
    while let Some(issuer) = chain.last().and_then(|last| Certificate::parse(last)).map(|last| last.issuer())
    {
        let is_intermediate = |found: Certificate| found.subject() == issuer && found.issuer() != issuer;
        let mut unused = authorities.iter().filter(|der| !chain.contains(der));
        let Some(next) = unused.find(|der| Certificate::parse(der).is_some_and(is_intermediate)) else {
            return;
        };
        chain.push(next.clone());
    }
}

/// When the first of a file's certificates expires.
pub fn expiry(path: &Path) -> Result<std::time::SystemTime> {
    let expiries =
        certificates(path)?.into_iter().filter_map(|der| Some(super::Certificate::parse(&der)?.expiry()));
    expiries.min().with_context(|| format!("{} holds no certificate that can be read", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found =
        CertificateDer::pem_slice_iter(config::read_text(path)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    found
        .ok()
        .filter(|found| !found.is_empty())
        .with_context(|| format!("{} holds no valid PEM certificate", path.display()))
}

/// The parser's own errors may quote the key, so they are dropped.
fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let text = config::read_secret(path)?;
    ensure!(!text.contains("ENCRYPTED"), "{} is encrypted; decrypt it with `openssl pkey`", path.display());
    PrivateKeyDer::from_pem_slice(text.as_bytes())
        .ok()
        .with_context(|| format!("{} holds no valid PEM private key", path.display()))
}
