//! Bad input, and all else that needs no cluster.

use nxkv_client::VALUE_BYTES_MAX;
use nxkv_tests::{nxkv, run, run_with_input};
use tokio::net::TcpSocket;

/// A port that refuses connections for as long as the socket lives.
pub fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

#[tokio::test]
async fn bad_input_is_refused_before_anything_is_sent() {
    let (_socket, address) = closed_port();
    let long_key = format!("get {}", "k".repeat(4097));
    for (line, cause) in [
        ("frobnicate", "unrecognized subcommand"),
        ("set k", "<VALUE>"),
        ("set k v --nx --xx", "cannot be used with"),
        ("set k v --ttl 1s --keep-ttl", "cannot be used with"),
        ("set k v --ttl 30", "a number and a unit"),
        ("set k v --ttl 0s", "at least 1 ms"),
        ("setnx k v --ttl 101y", "100 years"),
        ("expire k 99999999999999999999d", "too long"),
        ("set k -", "1 MiB"),
        (&long_key, "4 KiB"),
        ("incr k 9223372036854775808", "too large"),
        ("get k --db 16", "0 to 15"),
        ("get k --timeout 0", "more than 0"),
        ("get k --endpoints nowhere", "HOST:PORT"),
        ("get k --endpoints ,", "no endpoint"),
        ("get k --token-file /no/such/file", "/no/such/file"),
        ("get k --token-file /dev/null", "token"),
        ("get k --tls-ca /dev/null", "no PEM certificate"),
        ("lock name true", "unexpected argument"),
        ("lock name --ttl 1ms -- true", "100 ms"),
        ("lock name --ttl 101y -- true", "100 years"),
        ("watch k --initial --from-revision 1", "cannot be used with"),
        ("backup /no/such/dir/file", "/no/such/dir/file"),
        ("bench --pipeline 16", "--via redis"),
        ("bench --callers 0", "--callers"),
        ("bench hash-locks --via grpc", "hash-locks needs --via redis"),
        ("bench queue --callers 3", "even number"),
        ("bench queue --ttl 1s", "no --ttl"),
        ("bench publish --pipeline 2", "no --pipeline"),
    ] {
        let mut command = nxkv();
        command.env("NXKV_ENDPOINTS", &address).args(line.split(' '));
        let finished = run_with_input(&mut command, &vec![b'v'; VALUE_BYTES_MAX + 1]).await;
        assert_eq!((finished.code, &*finished.stdout), (Some(2), ""), "{line}: {finished:?}");
        assert!(finished.stderr.contains(cause), "{line}: {finished:?}");
    }
}

#[tokio::test]
async fn a_cluster_that_is_down_means_not_applied() {
    let (_socket, address) = closed_port();
    for line in ["setnx k v", "get k", "lock k -- true", "watch k", "cluster init", "bench"] {
        let mut command = nxkv();
        command.args(["--endpoints", &format!(" {address} ,"), "--timeout=500ms"]);
        let finished = run(command.args(line.split(' '))).await;
        assert_eq!(finished.code, Some(3), "{line}: {finished:?}");
        assert!(finished.stderr.contains(&address), "{line}: {finished:?}");
    }
}

#[tokio::test]
async fn help_never_shows_a_token() {
    for line in ["--help", "get --help", "lock --help", "cluster add --help", "serve --help"] {
        let mut command = nxkv();
        command.env("NXKV_TOKEN", "hunter2").env("NXKV_ADMIN_TOKEN", "hunter3");
        let help = run(command.args(line.split(' '))).await.success();
        assert!(help.contains("Usage:") && !help.contains("hunter"), "{help}");
    }
}

#[tokio::test]
async fn it_prints_its_version_and_completions() {
    let version = run(nxkv().arg("--version")).await.success();
    assert_eq!(version, format!("nxkv {}\n", env!("CARGO_PKG_VERSION")));
    for shell in ["bash", "ZSH", "fish"] {
        let script = run(nxkv().args(["completions", shell])).await.success();
        assert!(script.contains("setnx") && !script.contains("supervisor"), "{shell}");
    }
}

#[tokio::test]
async fn a_url_that_is_given_as_an_endpoint_does_not_show_its_password() {
    let finished =
        run(nxkv().args(["get", "k", "--endpoints", "redis://:secret@127.0.0.1:1"])).await;
    assert!(finished.stderr.contains("is not HOST:PORT"), "{finished:?}");
    assert!(!finished.stderr.contains("secret"), "{finished:?}");
}
