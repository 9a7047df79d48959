//! Certificates and keys as openssl readily makes them, and as TLS does not take them.

use std::fs;

use nxkv_tests::{Cluster, Node, command, run};

use crate::{assert_says, await_log, secrets::Secrets};

const NODE: &str = "basicConstraints=CA:FALSE\nsubjectAltName=IP:$IP";
const SIGN: &str = "openssl req -new -key $IP.key -subj /CN=node |
    openssl x509 -req -CA ca.pem -CAkey ca.key -set_serial 7 -extfile extensions -out $IP.pem";
const SELF_SIGN: &str = "openssl req -x509 -key $IP.key -subj /CN=node -out $IP.pem \
    -addext basicConstraints=CA:TRUE -addext subjectAltName=IP:$IP; cp $IP.pem ca.pem";

/// Gives a node the files of `deploy/certs.sh`, as `script` leaves them.
async fn altered(cluster: &Cluster, node: &Node, extensions: &str, script: &str) -> Secrets {
    let (secrets, ip) = (Secrets::make(&cluster.nodes()).await, node.ip().to_string());
    fs::write(secrets.path("extensions"), extensions.replace("$IP", &ip)).unwrap();
    run(command("sh").current_dir(secrets.path("")).env("IP", ip).args(["-ec", script]))
        .await
        .success();
    secrets.give_all(node);
    secrets
}

#[track_caller]
fn assert_advises(text: &str, advice: &str) {
    assert_says(text, advice);
    for dump in ["Error(", "Context {", "DnsName(", "IpAddress(", "invalid peer certificate"] {
        assert!(!text.contains(dump), "{text}");
    }
}

#[tokio::test]
async fn a_node_that_will_not_start_says_what_to_change() {
    let cluster = Cluster::plan(1, &[]).await;
    let node = cluster.node(1);
    let new_key = |kind| format!("openssl genpkey {kind} -out $IP.key; {SIGN}");
    let garbage = "printf -- '-----BEGIN CERTIFICATE-----\\nAAAA\\n-----END CERTIFICATE-----\\n'";
    for (extensions, script, advice) in [
        (NODE, format!("{SIGN} -sha512"), "sign it again with SHA-256"),
        (NODE, SELF_SIGN.into(), "basicConstraints=CA:FALSE"),
        ("extendedKeyUsage=serverAuth", SIGN.into(), "extendedKeyUsage=serverAuth,clientAuth"),
        ("1.2.3.4=critical,ASN1:NULL", SIGN.into(), "a critical extension"),
        (NODE, new_key("-algorithm EC -pkeyopt ec_paramgen_curve:P-521"), "make one that is ECDSA"),
        (NODE, new_key("-algorithm RSA -pkeyopt rsa_keygen_bits:1024"), "RSA of 2048"),
        (
            NODE,
            "openssl pkey -in ca.key -aes128 -passout pass:1234 -out $IP.key".into(),
            "passphrase",
        ),
        (NODE, "cp ca.key $IP.key".into(), "give the key that it was issued for"),
        (NODE, "openssl x509 -in ca.pem -outform der -out $IP.pem".into(), "-inform der"),
        (NODE, format!("{garbage} >$IP.pem"), "is not a well-formed X.509 certificate"),
        (NODE, format!("{garbage} >ca.pem"), "ca.pem\" is not a well-formed X.509 certificate"),
    ] {
        let _secrets = altered(&cluster, &node, extensions, &script).await;
        let finished = run(&mut node.serve_command()).await;
        assert_eq!(finished.code, Some(2), "{script}: {finished:?}");
        assert_advises(&finished.stderr, advice);
    }
}

#[tokio::test]
async fn a_client_says_what_to_change() {
    for (extensions, script, advice) in [
        (NODE, format!("{SIGN} -sha512"), "sign it again with SHA-256"),
        (NODE, SELF_SIGN.into(), "basicConstraints=CA:FALSE"),
        (
            "subjectAltName=DNS:db.example,IP:127.0.0.9",
            SIGN.into(),
            "lists only db.example, 127.0.0.9;",
        ),
        ("basicConstraints=CA:FALSE", SIGN.into(), "its subjectAltName lists no name"),
    ] {
        // A node that has no peers does not judge its certificate.
        let cluster = Cluster::plan(1, &[]).await;
        let node = cluster.node(1);
        let secrets = altered(&cluster, &node, extensions, &script).await;
        node.set_join(&[]);
        node.spawn();
        await_log(&node, "is listening").await;
        let finished = secrets.cli(&node, &["get", "k", "--timeout", "3s"]).await;
        assert_eq!(finished.code, Some(3));
        assert_advises(&finished.stderr, advice);
        await_log(&node, "this end's certificate").await;
    }
}

#[tokio::test]
async fn a_call_to_a_peer_says_what_to_change() {
    let cluster = Cluster::plan(2, &[]).await;
    let (member, newcomer) = (cluster.node(1), cluster.node(2));
    let extensions = format!("{NODE}\nextendedKeyUsage=clientAuth");
    let secrets = altered(&cluster, &newcomer, &extensions, SIGN).await;
    secrets.give_all(&member);
    member.set_join(std::slice::from_ref(&member));
    member.start().await;
    newcomer.spawn();
    secrets.cli(&member, &["cluster", "init"]).await.success();
    await_log(&newcomer, "is listening").await;

    let address = newcomer.peer_listen_address().to_string();
    let finished = secrets.cli(&member, &["cluster", "add", &address]).await;
    assert_advises(&finished.stderr, "extendedKeyUsage=serverAuth,clientAuth");
}
