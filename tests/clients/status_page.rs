//! The status page, as headless Chromium shows it.

use std::{fs, os::unix::fs::MetadataExt, time::Duration};

use nxkv_tests::{Cluster, Node, command, eventually, eventually_some, harness::grpc::Access, run};

const TOKEN: &str = "the-client-token";
const HOUR: Duration = Duration::from_secs(3_600);
const SCRIPT: &str = "<script>document.title='hacked'</script>";
const IMAGE: &str = "\"><img/src=x/onerror=alert(1)>";

/// The document once the browser has logged in and loaded it. It must have had nothing to complain of.
async fn shown(node: &Node) -> String {
    let profile = tempfile::tempdir().unwrap();
    let mut chromium = command("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    chromium.args(["--disable-sync", "--no-proxy-server", "--enable-logging=stderr"]);
    chromium.arg(format!("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {}", node.ip()));
    chromium.arg(format!("--user-data-dir={}", profile.path().display()));
    // It will not start as root otherwise.
    if fs::metadata(profile.path()).unwrap().uid() == 0 {
        chromium.arg("--no-sandbox");
    }
    let url = format!("http://anyone:{TOKEN}@{}/", node.http_address());
    let finished = run(chromium.args(["--dump-dom", &url])).await;
    assert!(!finished.stderr.contains(":CONSOLE"), "{}", finished.stderr);
    finished.success()
}

async fn shown_with(node: &Node, text: &str) -> String {
    eventually_some(text, async || Some(shown(node).await).filter(|page| page.contains(text))).await
}

#[tokio::test]
async fn it_shows_names_as_text_and_follows_the_cluster_as_it_breaks() {
    let cluster = Cluster::plan(3, &[]).await;
    for node in cluster.nodes() {
        node.set_env("NXKV_TOKEN", TOKEN);
        node.set_env("NXKV_ADMIN_TOKEN", "the-admin-token");
        node.set_access(Access { tls: None, token: Some("the-admin-token".into()) });
    }
    let node = cluster.node(1);
    cluster.start_all().await;
    shown_with(&node, "<strong>Not in a cluster.</strong>").await;
    cluster.init().await;

    let client = nxkv_client::Client::builder(node.grpc_address().to_string());
    let client = client.token(TOKEN).timeout(nxkv_tests::PATIENCE).build().unwrap();
    client.acquire_lock(SCRIPT, "ann", HOUR, Duration::ZERO).await.unwrap();
    let waiter = client.clone();
    tokio::spawn(async move { waiter.acquire_lock(SCRIPT, "bob", HOUR, HOUR).await });
    eventually("a waiter", async || {
        client.list_locks("", None).await.unwrap().locks[0].waiters == 1
    })
    .await;
    let mut named = redis::pipe();
    named.cmd("AUTH").arg(TOKEN).cmd("CLIENT").arg(("SETNAME", IMAGE));
    named.exec_async(&mut cluster.node(2).redis().await).await.unwrap();

    // A plot has its first point after a few seconds.
    let page = shown_with(&node, "<path class=\"second\" d=\"M").await;
    for name in [SCRIPT, IMAGE] {
        let text = name.replace('<', "&lt;").replace('>', "&gt;");
        assert!(page.contains(&format!("<code>{text}</code>")), "{page}");
    }
    assert!(!page.contains("<script") && !page.contains("<img"), "{page}");
    assert!(page.contains("<title>Healthy") && page.contains("<b>leader</b>"), "{page}");
    assert!(page.contains("1 key takes"), "{page}");

    cluster.node(3).kill();
    assert!(shown_with(&node, "only 2 of 3 members are serving").await.contains("unreachable"));
    cluster.node(2).kill();
    let page = shown_with(&node, "<strong>No quorum.</strong> This node reaches 1 of 3").await;
    assert!(!page.contains(">serving<"), "{page}");
}
