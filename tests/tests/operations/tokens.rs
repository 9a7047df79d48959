//! What each token opens.

use nxkv_proto::v1::Reason;
use nxkv_tests::{Cluster, Refusal, harness::grpc::Access, refusal, run};
use tonic::Code;

use crate::{
    assert_says,
    secrets::{Secrets, secure_cluster},
    wire::{self, call, get, methods},
};

const NONE_SENT: &str = "this node needs a token, and none was sent";
const WRONG: &str = "the token is wrong";

#[tokio::test]
async fn every_grpc_method_but_health_needs_a_token() {
    let (cluster, secrets) = secure_cluster(1, &[]).await;
    let (address, token) = (cluster.node(1).grpc_address(), secrets.client_token());
    let mut guarded = ["kv", "lock", "watch", "cluster", "users"]
        .map(|it| methods(&format!("v1/{it}.proto")))
        .concat();
    guarded.extend(["v1", "v1alpha"].map(|version| {
        format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo")
    }));

    for (token, why) in [
        (None, NONE_SENT),
        (Some("guess".to_owned()), WRONG),
        (Some(token[1..].to_owned()), WRONG),
        (Some(format!("{token}0")), WRONG),
    ] {
        let access = secrets.access(token);
        for method in &guarded {
            let status = call(&access, address, method).await.expect_err(method);
            assert_eq!((status.code(), status.message()), (Code::Unauthenticated, why), "{method}");
            let expected = Refusal { reason: Reason::Unauthenticated, not_applied: true };
            assert_eq!(refusal(&status), Some(expected));
        }
    }
    for method in ["/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"] {
        call(&secrets.access(None), address, method).await.unwrap();
    }
    let reflection = guarded.last().unwrap();
    call(&secrets.access(Some(token)), address, reflection).await.unwrap();
}

#[tokio::test]
async fn the_client_token_may_look_at_the_cluster_but_not_change_or_copy_it() {
    let (cluster, secrets) = secure_cluster(1, &[]).await;
    let address = cluster.node(1).grpc_address();
    let [client, admin] =
        [secrets.client_token(), secrets.admin_token()].map(|token| secrets.access(Some(token)));
    for method in [methods("v1/cluster.proto"), methods("v1/users.proto")].concat() {
        let answer = call(&client, address, &method).await;
        if method.ends_with("/Describe") || method.ends_with("/Status") {
            answer.unwrap();
            continue;
        }
        let status = answer.expect_err(&method);
        assert_eq!(status.code(), Code::PermissionDenied, "{method}");
        assert_says(status.message(), "this needs the admin token");

        let code = call(&admin, address, &method).await.map_or_else(|it| it.code(), |()| Code::Ok);
        assert!(![Code::PermissionDenied, Code::Unauthenticated].contains(&code), "{method}");
    }
}

#[tokio::test]
async fn the_redis_port_needs_either_token() {
    let (cluster, secrets) = secure_cluster(1, &[]).await;
    let (address, authority) = (cluster.node(1).redis_address(), secrets.path("ca.pem"));
    let send = async |commands: &str| {
        wire::secure(address, &authority, None, &format!("{commands}\r\nQUIT\r\n")).await.unwrap()
    };
    for command in ["SET k v", "GET k", "PING", "INFO", "HELLO 3", "MULTI", "EVAL return 0"] {
        assert!(send(command).await.starts_with("-NOAUTH"), "{command}");
    }
    for greeting in ["AUTH guess", "AUTH default guess", "HELLO 3 AUTH default guess"] {
        let answer = send(&format!("{greeting}\r\nSET k v")).await;
        assert!(answer.starts_with("-WRONGPASS"), "{answer}");
        assert_says(&answer, "\r\n-NOAUTH");
    }

    let answer = send(&format!("AUTH {}\r\nSETNX k v", secrets.client_token())).await;
    assert_eq!(answer, "+OK\r\n:1\r\n+OK\r\n");
    let answer = send(&format!("HELLO 3 AUTH default {}\r\nGET k", secrets.admin_token())).await;
    assert!(answer.ends_with("$1\r\nv\r\n+OK\r\n"), "{answer}");
}

#[tokio::test]
async fn metrics_need_a_token_and_probes_do_not() {
    let (cluster, secrets) = secure_cluster(1, &[]).await;
    let (address, authority) = (cluster.node(1).http_address(), secrets.path("ca.pem"));
    let token = secrets.client_token();
    let bare = format!("GET /metrics HTTP/1.0\r\nauthorization: {token}\r\n\r\n");
    let loose = format!("GET /metrics HTTP/1.0\r\nAuthorization: bearer  {token} \r\n\r\n");
    for (request, status, body) in [
        (get("/metrics", None), "401", NONE_SENT),
        (get("/metrics", Some("guess")), "401", WRONG),
        (bare, "401", "must be `Bearer TOKEN`"),
        (loose, "200", "nxkv_keys 0"),
        (get("/metrics", Some(&secrets.admin_token())), "200", "nxkv_keys 0"),
        (get("/livez", None), "200", "ok"),
        (get("/readyz", None), "200", "ok"),
    ] {
        let answer = wire::secure(address, &authority, None, &request).await.unwrap();
        assert_eq!(answer.split(' ').nth(1), Some(status), "{answer}");
        assert_says(&answer, body);
    }
}

#[tokio::test]
async fn without_tls_the_peer_port_needs_the_admin_token() {
    let cluster = Cluster::plan(2, &[]).await;
    let secrets = Secrets::make(&cluster.nodes()).await;
    cluster.nodes().iter().for_each(|node| secrets.give_tokens(node));
    cluster.start_all().await;
    cluster.init().await;

    for token in [None, Some("guess".to_owned()), Some(secrets.client_token())] {
        let access = Access { tls: None, token };
        for method in methods("internal/peer.proto") {
            let answer = call(&access, cluster.node(1).peer_listen_address(), &method).await;
            assert_eq!(answer.expect_err(&method).message(), "the peer port needs the admin token");
        }
    }
}

#[tokio::test]
async fn the_cli_says_what_is_wrong_with_its_token() {
    let (cluster, secrets) = secure_cluster(1, &[]).await;
    let (node, backup) = (cluster.node(1), cluster.dir().join("backup"));
    let token = secrets.client_token();
    for (token, args, why) in [
        ("", ["get", "k"], NONE_SENT),
        ("guess", ["get", "k"], WRONG),
        (&token, ["cluster", "check"], "this needs the admin token"),
        (&token, ["backup", backup.to_str().unwrap()], "this needs the admin token"),
    ] {
        let mut command = node.cli_command();
        command.env("NXKV_TLS_CA", secrets.path("ca.pem")).env("NXKV_TOKEN", token);
        let finished = run(command.args(args)).await;
        assert_eq!(finished.code, Some(3), "{finished:?}");
        assert_says(&finished.stderr, why);
    }
    assert!(!backup.exists());
}
