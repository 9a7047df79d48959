//! Talking to a port with no client library in between.

use std::{io, net::SocketAddr, path::Path, sync::Arc};

use nxkv_tests::{harness::grpc::Access, within};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{ClientConfig, RootCertStore, crypto::ring},
};
use tonic::{Request, Status, client::Grpc};
use tonic_prost::ProstCodec;

use crate::{checkout, read};

/// Sends a request in plain text, and reads until the node hangs up.
pub async fn plain(address: SocketAddr, request: &str) -> String {
    exchange(TcpStream::connect(address).await.unwrap(), request).await.unwrap()
}

/// As [`plain`] over TLS, showing a certificate and its key if they are given.
pub async fn secure(
    address: SocketAddr,
    authority: &Path,
    identity: Option<(&Path, &Path)>,
    request: &str,
) -> io::Result<String> {
    exchange(connect(address, authority, identity).await?, request).await
}

pub async fn connect(
    address: SocketAddr,
    authority: &Path,
    identity: Option<(&Path, &Path)>,
) -> io::Result<TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(authority).unwrap() {
        roots.add(certificate.unwrap()).unwrap();
    }
    #[expect(deprecated, reason = "ring is the provider that the nodes use")]
    let config = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()));
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let config = match identity {
        None => config.with_no_client_auth(),
        Some((cert, key)) => {
            let chain = vec![CertificateDer::from_pem_file(cert).unwrap()];
            config.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(key).unwrap()).unwrap()
        }
    };
    let socket = TcpStream::connect(address).await?;
    let handshake = TlsConnector::from(Arc::new(config)).connect(address.ip().into(), socket);
    within("a handshake", handshake).await
}

async fn exchange(
    mut io: impl AsyncRead + AsyncWrite + Unpin,
    request: &str,
) -> io::Result<String> {
    io.write_all(request.as_bytes()).await?;
    let mut answer = Vec::new();
    within("the node to hang up", io.read_to_end(&mut answer)).await?;
    Ok(String::from_utf8_lossy(&answer).into_owned())
}

pub fn get(path: &str, token: Option<&str>) -> String {
    let header = token.map(|token| format!("authorization: Bearer {token}\r\n"));
    format!("GET {path} HTTP/1.0\r\n{}\r\n", header.unwrap_or_default())
}

/// Calls a gRPC method of any kind with one empty message, and returns the status that it opens with.
pub async fn call(access: &Access, address: SocketAddr, method: &str) -> Result<(), Status> {
    let mut grpc = Grpc::new(access.channel(address));
    grpc.ready().await.unwrap();
    let (request, codec) = (Request::new(futures::stream::iter([()])), ProstCodec::<(), ()>::new());
    within(method, grpc.streaming(request, method.parse().unwrap(), codec)).await.map(drop)
}

/// The path of every method in a file under `proto/nxkv`, so that a new one is tested too.
pub fn methods(file: &str) -> Vec<String> {
    let text = read(checkout("proto/nxkv").join(file));
    let named = |keyword: &'static str| {
        let declared = text.lines().filter_map(move |line| line.trim().strip_prefix(keyword));
        declared.filter_map(|rest| rest.split([' ', ';', '(']).next())
    };
    let (package, service) = (named("package ").next().unwrap(), named("service ").next().unwrap());
    let methods: Vec<_> =
        named("rpc ").map(|name| format!("/{package}.{service}/{name}")).collect();
    assert!(!methods.is_empty());
    methods
}
