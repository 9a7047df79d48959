//! `deploy/certs.sh`

use std::{fs, os::unix::fs::PermissionsExt};

use nxkv_tests::{command, run};

use crate::{assert_says, read, secrets::certs_sh};

#[tokio::test]
async fn a_later_run_adds_hosts_and_changes_nothing() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("my certs");
    certs_sh(&dir, &["10.0.0.1"]).await.success();
    let private = ["ca.key", "10.0.0.1.key", "client.token", "admin.token"];
    let contents =
        || private.iter().chain(&["ca.pem", "10.0.0.1.pem"]).map(|it| read(dir.join(it)));
    let before: Vec<_> = contents().collect();
    certs_sh(&dir, &["10.0.0.1", "db.example", "::1"]).await.success();
    assert!(contents().eq(before));
    for name in private {
        assert_eq!(fs::metadata(dir.join(name)).unwrap().permissions().mode() & 0o777, 0o600);
    }

    for (check, host) in [("-verify_hostname", "db.example"), ("-verify_ip", "::1")] {
        for purpose in ["sslserver", "sslclient"] {
            let mut verify = command("openssl");
            verify.current_dir(&dir).args(["verify", "-x509_strict", "-CAfile", "ca.pem"]);
            run(verify.args(["-purpose", purpose, check, host, &format!("{host}.pem")]))
                .await
                .success();
        }
    }
}

#[tokio::test]
async fn a_balancers_names_go_into_every_certificate() {
    let dir = tempfile::tempdir().unwrap();
    let args = ["10.0.0.1", "--balancer", "kv.example", "10.0.0.2", "--balancer=10.0.0.9"];
    let args = [&args[..], &["--balancer", "*.pods.example"]].concat();
    certs_sh(dir.path(), &args).await.success();
    for (check, name) in [
        ("-verify_hostname", "kv.example"),
        ("-verify_hostname", "a.pods.example"),
        ("-verify_ip", "10.0.0.9"),
    ] {
        let mut verify = command("openssl");
        verify.current_dir(&dir).args(["verify", "-CAfile", "ca.pem", check, name]);
        run(verify.args(["10.0.0.1.pem", "10.0.0.2.pem"])).await.success();
    }
    certs_sh(dir.path(), &args).await.success();

    for (args, why) in [
        (&["10.0.0.3", "10.0.0.1", "--balancer", "new.example"][..], "lacks new.example"),
        (&["10.0.0.3", "--balancer", "kv.example:6379"], "is not a DNS name"),
        (&["10.0.0.3", "--balancer", "*.10.0.0.1"], "is not a DNS name"),
        (&["10.0.0.3", "--balancer"], "needs a name"),
        (&["--balancer", "kv.example"], "at least one HOST"),
    ] {
        let finished = certs_sh(dir.path(), args).await;
        assert_eq!(finished.code, Some(2));
        assert_says(&finished.stderr, why);
        assert!(!dir.path().join("10.0.0.3.pem").exists());
    }
}

#[tokio::test]
async fn a_mistyped_host_is_refused_before_anything_is_made() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("certs");
    for host in ["db:7401", "10.0.0.256", "10.0.1", "a,b", "a/b", "[::1]", ""] {
        let finished = certs_sh(&dir, &["db.example", host]).await;
        assert_eq!(finished.code, Some(2));
        assert_says(&finished.stderr, "is not a DNS name or an IP address");
        assert!(!dir.exists());
    }
}
