//! A node's certificate, ready for each of its ports and for calling its peers.

use std::{
    fs,
    path::Path,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, bail, ensure};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        CertificateError, Error, RootCertStore, ServerConfig,
        crypto::ring,
        server::{WebPkiClientVerifier, danger::ClientCertVerifier},
    },
};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::config::TlsFiles;

pub struct Tls {
    pub grpc: TlsAcceptor,
    /// For the Redis and HTTP ports.
    pub plain: TlsAcceptor,
    /// Demands a certificate from the peers' authority.
    pub peer: TlsAcceptor,
    pub outgoing: ClientTlsConfig,
    pub expiry_unix_s: Option<u64>,
}

impl Tls {
    pub fn load(files: &TlsFiles, has_peers: bool) -> Result<Self> {
        let (cert_pem, key_pem, ca_pem) =
            (read(&files.cert)?, read(&files.key)?, read(&files.peer_ca)?);

        let chain = certificates(&cert_pem, &files.cert)?;
        // The parser's own message may quote the file, which is a secret.
        let key = PrivateKeyDer::from_pem_slice(&key_pem).ok().with_context(|| {
            format!("{:?} holds no unencrypted private key in PEM form", files.key)
        })?;
        let mut authorities = RootCertStore::empty();
        for authority in certificates(&ca_pem, &files.peer_ca)? {
            authorities
                .add(authority)
                .with_context(|| format!("cannot use {:?}", files.peer_ca))?;
        }

        #[expect(
            deprecated,
            reason = "ring has no post-quantum exchange, but is a far smaller build"
        )]
        let crypto = Arc::new(ring::default_provider());
        let peers = WebPkiClientVerifier::builder_with_provider(authorities.into(), crypto.clone())
            .build()?;
        let verify_own = |at| peers.verify_client_cert(&chain[0], &chain[1..], at);
        if let Err(error) = verify_own(UnixTime::now()) {
            check_usable(error, files, has_peers)?;
        }
        // rustls gives out the date only in this error.
        let expiry_unix_s = match verify_own(UnixTime::since_unix_epoch(Duration::MAX)) {
            Err(Error::InvalidCertificate(CertificateError::ExpiredContext {
                not_after, ..
            })) => Some(not_after.as_secs()),
            _ => None,
        };

        let acceptor = |callers: Arc<dyn ClientCertVerifier>, http2: bool| -> Result<TlsAcceptor> {
            let mut config = ServerConfig::builder_with_provider(crypto.clone())
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(callers)
                .with_single_cert(chain.clone(), key.clone_key())
                .with_context(|| {
                    format!("cannot use {:?} with the key {:?}", files.cert, files.key)
                })?;
            config.alpn_protocols.extend(http2.then(|| b"h2".to_vec()));
            Ok(Arc::new(config).into())
        };
        Ok(Self {
            expiry_unix_s,
            grpc: acceptor(WebPkiClientVerifier::no_client_auth(), true)?,
            plain: acceptor(WebPkiClientVerifier::no_client_auth(), false)?,
            peer: acceptor(peers, true)?,
            outgoing: ClientTlsConfig::new()
                .ca_certificate(Certificate::from_pem(ca_pem))
                .identity(Identity::from_pem(cert_pem, key_pem)),
        })
    }
}

/// Judges what the peers would say against this node's certificate. A node that has none may use a
/// certificate from any authority, such as a public one that must not be its `--peer-ca`.
fn check_usable(objection: Error, files: &TlsFiles, has_peers: bool) -> Result<()> {
    let TlsFiles { cert, peer_ca, .. } = files;
    let date = |time: UnixTime| {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs()))
    };
    match objection {
        Error::InvalidCertificate(CertificateError::ExpiredContext { not_after, .. }) => {
            bail!("a certificate in {cert:?} expired at {}", date(not_after))
        }
        Error::InvalidCertificate(CertificateError::NotValidYetContext { not_before, .. }) => {
            bail!("a certificate in {cert:?} is not valid until {}", date(not_before))
        }
        _ if !has_peers => Ok(()),
        Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        ) => bail!(
            "{cert:?} is not signed by the authority in {peer_ca:?}, so no peer would take it"
        ),
        other => bail!("no peer would take {cert:?} as a client's certificate: {other}"),
    }
}

/// Less the byte order mark with which some editors begin a file.
fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn certificates(pem: &[u8], path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let certificates = parsed.ok().with_context(|| format!("{path:?} is not in PEM form"))?;
    ensure!(!certificates.is_empty(), "{path:?} holds no certificate in PEM form");
    Ok(certificates)
}
