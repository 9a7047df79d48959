//! Each language's own tests, its examples, and the commands that install it.

use nxkv_tests::{Cluster, command, run};
use tokio::process::Command;

use crate::{checkout, read};

const GOLD_BUCKET: &str = "SETNX goldbucket 100 -> 1\nSETNX goldbucket 200 -> 0\n\
    GET goldbucket -> 100\nDEL goldbucket -> 1\nSETNX goldbucket 200 -> 1\ngoldbucket expired\n\
    SETNX goldbucket 100 -> 1\nDEL goldbucket -> 1\n";

async fn output(cluster: &Cluster, program: &mut Command) -> String {
    run(program.env("NXKV_ENDPOINTS", cluster.endpoints().join(","))).await.success()
}

#[tokio::test]
async fn the_tests_of_the_python_client() {
    let cluster = Cluster::solo().await;
    let mut python = command("python");
    python.args(["-m", "unittest"]).current_dir(checkout("clients/python/tests"));
    output(&cluster, &mut python).await;
}

#[tokio::test]
async fn the_tests_of_the_go_client() {
    output(&Cluster::solo().await, &mut command("nxkv.test")).await;
}

#[tokio::test]
async fn the_recipes_print_what_they_promise_with_a_node_down() {
    let cluster = Cluster::start(3).await;
    cluster.node(1).kill();
    cluster.leader().await;
    let python = |name: &str| {
        let mut python = command("python");
        python.arg(checkout(&format!("clients/python/examples/{name}.py")));
        python
    };
    for example in [python, |name: &str| command(name)] {
        let output = async |name| output(&cluster, &mut example(name)).await;
        assert_eq!(output("fenced_lock").await, "written\n");
        let receipts = "charging the card\ngot receipt 1\ngot receipt 1\n";
        assert_eq!(output("idempotency_key").await, receipts);
        let terms = output("leader_election").await;
        let lines: Vec<_> = terms.lines().collect();
        let [leads, resignations] = [0, 1].map(|first| lines[first..].iter().step_by(2));
        assert!(
            leads.map(|it| it.replace("leads", "resigns")).eq(resignations.copied()),
            "{terms}"
        );
    }
    assert_eq!(cluster.client().incr("scheduler/ticks", 0).await.unwrap(), 18);
}

#[tokio::test]
async fn the_python_listing_of_the_readme_runs() {
    let cluster = Cluster::solo().await;
    let readme = read(checkout("README.md"));
    let listing = readme.split("```python").find(|it| it.starts_with("\nimport nxkv")).unwrap();
    let listing = listing.split("```").next().unwrap();
    let listing = listing.replace("nxkv.LOCAL_ENDPOINTS", &format!("{:?}", cluster.endpoints()[0]));
    assert_eq!(output(&cluster, command("python").args(["-c", &listing])).await.lines().count(), 2);
}

/// Runs a listing of the page's section on installing, in an empty folder outside the checkout.
async fn install_and_run_the_gold_bucket(sign: &str) {
    let (cluster, folder) = (Cluster::solo().await, tempfile::tempdir().unwrap());
    let page = read(checkout("docs/clients.md"));
    let mut listings = page.split("```sh\n").skip(1).map(|it| it.split("```").next().unwrap());
    let mut shell = command("sh");
    shell.args(["-eu", "-c", listings.find(|listing| listing.contains(sign)).unwrap()]);
    shell.env("checkout", checkout(".").canonicalize().unwrap()).current_dir(&folder);
    let said = output(&cluster, &mut shell).await;
    assert!(said.ends_with(GOLD_BUCKET), "{said}");
}

#[tokio::test]
async fn installed_from_a_wheel() {
    install_and_run_the_gold_bucket("pip wheel").await;
}

#[tokio::test]
async fn installed_from_git() {
    install_and_run_the_gold_bucket("git+file").await;
}

#[tokio::test]
async fn installed_in_a_go_module() {
    install_and_run_the_gold_bucket("go mod init").await;
}
