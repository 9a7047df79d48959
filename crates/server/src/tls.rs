//! A node's certificate, ready for each of its ports and for calling its peers.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig,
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
}

impl Tls {
    pub fn load(files: &TlsFiles) -> Result<Self> {
        let [cert_pem, key_pem, ca_pem] = [&files.cert, &files.key, &files.peer_ca]
            .map(|path| fs::read(path).with_context(|| format!("cannot read {path:?}")));
        let (cert_pem, key_pem, ca_pem) = (cert_pem?, key_pem?, ca_pem?);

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
            grpc: acceptor(WebPkiClientVerifier::no_client_auth(), true)?,
            plain: acceptor(WebPkiClientVerifier::no_client_auth(), false)?,
            peer: acceptor(peers, true)?,
            outgoing: ClientTlsConfig::new()
                .ca_certificate(Certificate::from_pem(ca_pem))
                .identity(Identity::from_pem(cert_pem, key_pem)),
        })
    }
}

fn certificates(pem: &[u8], path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let certificates = parsed.ok().with_context(|| format!("{path:?} is not in PEM form"))?;
    ensure!(!certificates.is_empty(), "{path:?} holds no certificate in PEM form");
    Ok(certificates)
}
