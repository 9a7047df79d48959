//! Finding a node's Redis port, and opening a socket to that or to a real Redis.

use std::{io, net::SocketAddr, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use futures::future::select_ok;
use nxkv_client::proto::NodeStatus;
use rustls_pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, RootCertStore, crypto::ring},
};

use crate::{connect::Options, input, limits::FILE_BYTES_MAX};

pub trait RedisStream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> RedisStream for T {}

type Certificates = Vec<CertificateDer<'static>>;

/// The endpoint of the leader, or of some node if the leader is none of them.
pub async fn leader(options: &Options) -> Result<(String, NodeStatus)> {
    let chosen = options.client()?.cluster().describe().await?;
    let (endpoint, _) = select_ok(options.endpoints().map(|endpoint| {
        Box::pin(async move {
            let status = options.client_of(endpoint)?.cluster().describe().await?;
            ensure!(status.id == chosen.id, "the node that answered at first no longer does");
            Ok(endpoint.to_owned())
        })
    }))
    .await?;
    Ok((endpoint, chosen))
}

/// The node's Redis port, on the host by which its gRPC port was reached.
pub fn address(endpoint: &str, status: &NodeStatus) -> String {
    match (endpoint.rsplit_once(':'), status.redis_address.parse::<SocketAddr>()) {
        (Some((host, _)), Ok(listening)) => format!("{host}:{}", listening.port()),
        _ => status.redis_address.clone(),
    }
}

/// For a node, if `--tls-ca` is given.
pub fn tls(options: &Options) -> Result<Option<TlsConnector>> {
    options.tls_ca()?.map(|pem| connector(certificates(&pem, "the TLS CA")?, None)).transpose()
}

/// Trusts the system's authorities unless it is given one. `identity` is a certificate and its key.
pub fn tls_from_files(
    authority: Option<&Path>,
    identity: Option<(&Path, &Path)>,
) -> Result<TlsConnector> {
    let read = |path: &Path| certificates(&input::file(path, FILE_BYTES_MAX)?, path.display());
    let authorities = match authority {
        Some(path) => read(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let Some((chain, key)) = identity else { return connector(authorities, None) };
    // The parser's error may quote a line of the key.
    let parsed = PrivateKeyDer::from_pem_slice(&input::file(key, FILE_BYTES_MAX)?).ok();
    let key = parsed.with_context(|| format!("{} holds no unencrypted PEM key", key.display()))?;
    connector(authorities, Some((read(chain)?, key)))
}

fn certificates(pem: &[u8], name: impl std::fmt::Display) -> Result<Certificates> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Certificates, _>>().ok();
    found
        .filter(|found| !found.is_empty())
        .with_context(|| format!("{name} holds no PEM certificate"))
}

fn connector(
    authorities: Certificates,
    identity: Option<(Certificates, PrivateKeyDer<'static>)>,
) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    #[expect(deprecated, reason = "ring is the provider that the gRPC side uses too")]
    let config = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let config = match identity {
        None => config.with_no_client_auth(),
        Some((chain, key)) => config
            .with_client_auth_cert(chain, key)
            .context("the client certificate and its key cannot be used together")?,
    };
    Ok(Arc::new(config).into())
}

/// `address` is `HOST:PORT`.
pub async fn open(address: &str, tls: Option<&TlsConnector>) -> io::Result<Box<dyn RedisStream>> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let Some(connector) = tls else { return Ok(Box::new(socket)) };
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok(Box::new(connector.connect(name, socket).await?))
}
