//! A node's certificate, ready for each of its ports and for calling its peers.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nxkv_tls::{KEY_KINDS, certificate_fault};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject};
use tokio::sync::watch;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        CertificateError, Error, RootCertStore, ServerConfig,
        client::verify_server_name,
        crypto::{CryptoProvider, ring},
        server::{ParsedCertificate, WebPkiClientVerifier, danger::ClientCertVerifier},
        sign::{CertifiedKey, SingleCertAndKey},
    },
};
use tonic::{
    codegen::http::uri::Authority,
    transport::{Certificate, ClientTlsConfig, Identity},
};
use x509_cert::{
    certificate::{CertificateInner, Raw},
    der::Decode,
};

use crate::config::TlsFiles;

/// Gives one port its acceptor, from the certificates that were last loaded.
pub struct PortTls {
    pub current: watch::Receiver<Tls>,
    pub pick: fn(&Tls) -> &TlsAcceptor,
}

impl PortTls {
    pub fn acceptor(&self) -> TlsAcceptor {
        (self.pick)(&self.current.borrow()).clone()
    }
}

/// What one loading of the certificate files gives.
pub struct Tls {
    pub grpc: TlsAcceptor,
    /// For the Sentinel port too. It offers no HTTP/2.
    pub redis_and_http: TlsAcceptor,
    /// Demands a certificate from the peers' authority.
    pub peer: TlsAcceptor,
    /// For calls to peers.
    pub outgoing: ClientTlsConfig,
    pub expiry_unix_s: Option<u64>,
    own: CertificateDer<'static>,
}

impl Tls {
    /// If the node `has_peers`, its certificate must be one that they would accept.
    pub fn load(files: &TlsFiles, has_peers: bool) -> Result<Self> {
        let (cert_pem, key_pem, ca_pem) =
            (read(&files.cert)?, read(&files.key)?, read(&files.peer_ca)?);

        let chain = certificates(&cert_pem, &files.cert)?;
        let mut authorities = RootCertStore::empty();
        for authority in certificates(&ca_pem, &files.peer_ca)? {
            authorities.add(authority).map_err(|error| unusable(&error, &files.peer_ca, files))?;
        }

        #[expect(
            deprecated,
            reason = "ring has no post-quantum exchange, but is a far smaller build"
        )]
        let crypto = Arc::new(ring::default_provider());
        let peers = WebPkiClientVerifier::builder_with_provider(authorities.into(), crypto.clone())
            .build()?;
        if let Err(error) = peers.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()) {
            check_usable(&error, files, has_peers)?;
        }
        let (expiry_unix_s, own) = (expiry_unix_s(&chain[0]), chain[0].clone());
        let identity = Arc::new(SingleCertAndKey::from(with_key(chain, &key_pem, files, &crypto)?));

        let acceptor =
            |callers: Arc<dyn ClientCertVerifier>, alpn: Option<&[u8]>| -> Result<TlsAcceptor> {
                let mut config = ServerConfig::builder_with_provider(crypto.clone())
                    .with_safe_default_protocol_versions()?
                    .with_client_cert_verifier(callers)
                    .with_cert_resolver(identity.clone());
                config.alpn_protocols.extend(alpn.map(<[u8]>::to_vec));
                Ok(Arc::new(config).into())
            };
        Ok(Self {
            expiry_unix_s,
            own,
            grpc: acceptor(WebPkiClientVerifier::no_client_auth(), Some(b"h2"))?,
            redis_and_http: acceptor(WebPkiClientVerifier::no_client_auth(), None)?,
            peer: acceptor(peers, Some(b"h2"))?,
            outgoing: ClientTlsConfig::new()
                .ca_certificate(Certificate::from_pem(ca_pem))
                .identity(Identity::from_pem(cert_pem, key_pem)),
        })
    }

    /// Refuses to take the place of a certificate that names the host of this node's member address, unless
    /// it does too. A node that began alone may be on record at an address that nobody calls.
    pub fn check_replaces(&self, old: &Self, address: &str, files: &TlsFiles) -> Result<()> {
        let address: Authority = address.parse()?;
        let Ok(host) = ServerName::try_from(address.host().trim_matches(['[', ']'])) else {
            return Ok(());
        };
        let verify =
            |tls: &Self| verify_server_name(&ParsedCertificate::try_from(&tls.own)?, &host);
        match (verify(old), verify(self)) {
            (Ok(()), Err(error)) => Err(unusable(&error, &files.cert, files)),
            _ => Ok(()),
        }
    }
}

/// Judges what the peers would say against this node's certificate. A node that has none may use a
/// certificate from any authority, such as a public one that must not be its `--peer-ca`.
fn check_usable(objection: &Error, files: &TlsFiles, has_peers: bool) -> Result<()> {
    use CertificateError::{ExpiredContext, NotValidYetContext};
    let is_out_of_date = matches!(
        objection,
        Error::InvalidCertificate(ExpiredContext { .. } | NotValidYetContext { .. })
    );
    if has_peers || is_out_of_date { Err(unusable(objection, &files.cert, files)) } else { Ok(()) }
}

/// Says what is wrong with a certificate in the file at `path`.
fn unusable(error: &Error, path: &Path, files: &TlsFiles) -> anyhow::Error {
    let Error::InvalidCertificate(fault) = error else {
        return anyhow!("cannot use {path:?}: {error}");
    };
    let fault = certificate_fault(fault, &format!("{:?}", files.peer_ca));
    anyhow!("a certificate in {path:?} {fault}")
}

/// Pairs a chain with its private key. No error quotes a parser, which may quote the secret.
fn with_key(
    chain: Vec<CertificateDer<'static>>,
    key_pem: &[u8],
    files: &TlsFiles,
    crypto: &CryptoProvider,
) -> Result<CertifiedKey> {
    let TlsFiles { cert, key: path, .. } = files;
    // Both of PEM's ways to encrypt a key have this word in their first lines.
    let is_encrypted = String::from_utf8_lossy(key_pem).contains("ENCRYPTED");
    let Ok(key) = PrivateKeyDer::from_pem_slice(key_pem) else {
        let advice = match is_encrypted {
            true => "remove its passphrase with `openssl pkey`",
            false => "give --tls-key the whole of a file with a BEGIN PRIVATE KEY line",
        };
        bail!("{path:?} holds no unencrypted private key in PEM form; {advice}");
    };
    let Ok(key) = crypto.key_provider.load_private_key(key) else {
        bail!(
            "the key in {path:?} is damaged, or of a kind that is not supported; make one that is \
             {KEY_KINDS}, and a certificate for it"
        );
    };
    let certified = CertifiedKey::new(chain, key);
    match certified.keys_match() {
        Ok(()) => Ok(certified),
        Err(Error::InconsistentKeys(_)) => bail!(
            "the key in {path:?} does not belong to the first certificate in {cert:?}; give the key \
             that it was issued for, and put the node's own certificate before its authorities'"
        ),
        Err(error) => Err(unusable(&error, cert, files)),
    }
}

/// `None` if the parser cannot read the certificate, which is no reason to refuse one that TLS takes.
fn expiry_unix_s(certificate: &CertificateDer) -> Option<u64> {
    let parsed = CertificateInner::<Raw>::from_der(certificate);
    Some(parsed.ok()?.tbs_certificate().validity().not_after.to_unix_duration().as_secs())
}

/// Less the byte order mark with which some editors begin a file.
fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn certificates(pem: &[u8], path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let certificates =
        parsed.ok().with_context(|| format!("{path:?} is damaged or cut short; copy it again"))?;
    ensure!(
        !certificates.is_empty(),
        "{path:?} holds no certificate in PEM form; give a file with a BEGIN CERTIFICATE line, which \
         `openssl x509 -inform der` makes from a binary one"
    );
    Ok(certificates)
}
