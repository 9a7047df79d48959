//! Certificates and tokens, made by `deploy/certs.sh`, and nodes that use them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use nxkv_tests::{Cluster, Finished, Node, command, harness::grpc::Access, nxkv, run};
use tempfile::TempDir;
use tonic::transport::{Certificate, ClientTlsConfig};

use crate::{checkout, read};

/// One authority, and one pair of tokens.
pub struct Secrets(TempDir);

/// A cluster with TLS and tokens.
pub async fn secure_cluster(size: usize, flags: &[&str]) -> (Cluster, Secrets) {
    let cluster = Cluster::plan(size, flags).await;
    let secrets = Secrets::make(&cluster.nodes()).await;
    cluster.nodes().iter().for_each(|node| secrets.give_all(node));
    cluster.start_all().await;
    cluster.init().await;
    (cluster, secrets)
}

pub async fn certs_sh(dir: &Path, hosts: &[impl ToString]) -> Finished {
    let hosts = hosts.iter().map(ToString::to_string);
    run(command(checkout("deploy/certs.sh")).arg(dir).args(hosts)).await
}

impl Secrets {
    pub async fn make(nodes: &[Node]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        certs_sh(dir.path(), &nodes.iter().map(Node::ip).collect::<Vec<_>>()).await.success();
        Self(dir)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn cert(&self, node: &Node) -> PathBuf {
        self.path(&format!("{}.pem", node.ip()))
    }

    pub fn key(&self, node: &Node) -> PathBuf {
        self.path(&format!("{}.key", node.ip()))
    }

    pub fn client_token(&self) -> String {
        read(self.path("client.token")).trim().to_owned()
    }

    pub fn admin_token(&self) -> String {
        read(self.path("admin.token")).trim().to_owned()
    }

    /// Trusts the authority, and shows no certificate.
    pub fn access(&self, token: Option<String>) -> Access {
        let authority = Certificate::from_pem(read(self.path("ca.pem")));
        Access { tls: Some(ClientTlsConfig::new().ca_certificate(authority)), token }
    }

    pub fn give_tokens(&self, node: &Node) {
        node.set_env("NXKV_TOKEN_FILE", self.path("client.token"));
        node.set_env("NXKV_ADMIN_TOKEN_FILE", self.path("admin.token"));
        node.set_access(Access { tls: None, token: Some(self.admin_token()) });
    }

    pub fn give_all(&self, node: &Node) {
        self.give_tokens(node);
        node.set_env("NXKV_TLS_CERT", self.cert(node));
        node.set_env("NXKV_TLS_KEY", self.key(node));
        node.set_env("NXKV_PEER_CA", self.path("ca.pem"));
        node.set_access(self.access(Some(self.admin_token())));
    }

    /// Runs `nxkv` against a node, with TLS and both tokens.
    pub async fn cli(&self, node: &Node, args: &[&str]) -> Finished {
        let mut command = nxkv();
        command.env("NXKV_ENDPOINTS", node.grpc_address().to_string());
        command.env("NXKV_TLS_CA", self.path("ca.pem"));
        command.env("NXKV_TOKEN_FILE", self.path("client.token"));
        command.env("NXKV_ADMIN_TOKEN_FILE", self.path("admin.token"));
        run(command.env("NXKV_TIMEOUT", "60s").args(args)).await
    }

    /// Replaces a node's certificate by one that is good from the first of January of one year to
    /// that of another. Only `openssl ca` takes dates in every version.
    pub async fn redate(&self, node: &Node, from_year: u32, to_year: u32) {
        let ip = node.ip();
        let config = format!(
            "[ca]\ndefault_ca=it\n[it]\ndatabase=index\nnew_certs_dir=.\nrand_serial=yes\n\
             default_md=sha256\npolicy=policy\nx509_extensions=wanted\n\
             [policy]\ncommonName=supplied\n[wanted]\nsubjectAltName=IP:{ip}\n"
        );
        fs::write(self.path("config"), config).unwrap();
        fs::write(self.path("index"), "").unwrap();
        for args in [
            format!("req -new -key {ip}.key -subj /CN={ip} -out request"),
            format!(
                "ca -batch -notext -config config -cert ca.pem -keyfile ca.key -in request \
                 -startdate {from_year}0101000000Z -enddate {to_year}0101000000Z -out {ip}.pem"
            ),
        ] {
            run(command("openssl").current_dir(&self.0).args(args.split(' '))).await.success();
        }
    }
}
