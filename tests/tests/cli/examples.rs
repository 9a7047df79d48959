//! The examples and the recipes do what their pages say.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use futures::future::join_all;
use nxkv_tests::{Cluster, command, example, harness::program::binary, run};
use tokio::process::Command;

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Points a program at the cluster, with `nxkv` on its path.
fn against(cluster: &Cluster, mut command: Command) -> Command {
    let path = format!("{}:{}", binary().parent().unwrap().display(), env::var("PATH").unwrap());
    command.env("PATH", path).env("NXKV_ENDPOINTS", cluster.endpoints().join(","));
    command
}

#[tokio::test]
async fn the_rust_examples_print_what_they_promise() {
    let cluster = Cluster::start(3).await;
    let output = async |name| run(&mut against(&cluster, example(name))).await.success();

    let race = "SETNX goldbucket 100 -> 1\nSETNX goldbucket 200 -> 0\nGET goldbucket -> 100\n\
                DEL goldbucket -> 1\nSETNX goldbucket 200 -> 1\ngoldbucket expired\n\
                SETNX goldbucket 100 -> 1\nDEL goldbucket -> 1\n";
    assert_eq!(output("gold_bucket").await, race);
    let takeovers = "GETSET: 1 of 5 took over\nTTL: 1 of 5 took over\n\
                     the old holder released 0\nthe new holder released 1\n";
    assert_eq!(output("dead_holder").await, takeovers);
    assert_eq!(output("fenced_lock").await, "written\n");
    let receipts = "charging the card\ngot receipt 1\ngot receipt 1\n";
    assert_eq!(output("idempotency_key").await, receipts);

    let terms = output("leader_election").await;
    let lines: Vec<_> = terms.lines().collect();
    assert_eq!(lines.len(), 6, "{terms}");
    assert!(lines.chunks(2).all(|term| term[0].replace("leads", "resigns") == term[1]), "{terms}");
    assert_eq!(cluster.cli(&["get", "scheduler/ticks"]).await.success(), "9\n");
}

#[tokio::test]
async fn a_cron_job_succeeds_once_a_period() {
    let cluster = Cluster::solo().await;
    let once = async |period, job| {
        let mut once = against(&cluster, command(in_repository("examples/recipes/once.sh")));
        run(once.args(["report", period, "sh", "-c", job])).await
    };
    assert_eq!(once("monday", "exit 7").await.code, Some(7));
    for period in ["monday", "tuesday"] {
        let hosts = join_all((0..4).map(|_| once(period, "echo ran"))).await;
        assert_eq!(hosts.into_iter().map(|host| host.success()).collect::<String>(), "ran\n");
    }
}

#[tokio::test]
async fn the_crontab_of_the_recipes_page_works_in_crons_environment() {
    let cluster = Cluster::solo().await;
    let bin = cluster.dir().join("bin");
    fs::create_dir(&bin).unwrap();
    symlink(binary(), bin.join("nxkv")).unwrap();
    symlink(in_repository("examples/recipes/once.sh"), bin.join("once.sh")).unwrap();
    symlink("/bin/pwd", bin.join("make-report")).unwrap();

    let page = fs::read_to_string(in_repository("docs/recipes.md")).unwrap();
    let crontab = page.split("\n\n").find(|block| block.contains("0 3 * * *")).unwrap();
    let crontab = crontab.replace("/usr/local/bin", bin.to_str().unwrap()).replace("\\%", "%");
    let (variables, job) = crontab.split_once("0 3 * * *").unwrap();
    let mut cron = command("env");
    cron.args(["-i", "PATH=/usr/bin:/bin"]).args(variables.split_whitespace());
    cron.arg(format!("NXKV_ENDPOINTS={}", cluster.endpoints().join(",")));
    assert_eq!(run(cron.args(["/bin/sh", "-c", job]).current_dir("/")).await.success(), "/\n");
}

#[tokio::test]
async fn a_fenced_database_refuses_an_earlier_holder() {
    let cluster = Cluster::solo().await;
    let (script, database) =
        (in_repository("examples/recipes/fenced_write.py"), cluster.dir().join("db"));
    let earlier =
        cluster.cli(&["lock", "report", "--", "printenv", "NXKV_FENCING_TOKEN"]).await.success();
    let write_as_earlier = async || {
        let mut python = command("python3");
        run(python.env("NXKV_FENCING_TOKEN", &earlier).args([&script, &database]).arg("stale"))
            .await
    };
    write_as_earlier().await.success();

    let mut later = cluster.cli_command();
    later.args(["lock", "report", "--", "python3"]).args([&script, &database]).arg("fresh");
    run(&mut later).await.success();
    let refused = write_as_earlier().await;
    assert_eq!(
        (refused.code, &*refused.stderr),
        (Some(1), "refused: a later holder has written\n")
    );
}

#[test]
fn each_listing_of_the_recipes_page_is_the_file_that_it_links() {
    let page = fs::read_to_string(in_repository("docs/recipes.md")).unwrap();
    let parts: Vec<_> = page.split("```").collect();
    assert_eq!(parts.len(), 23, "the page has eleven listings");
    for [before, listing] in parts.as_chunks().0 {
        let (_, link) = before.rsplit_once("](../").unwrap();
        let path = link.strip_suffix("):\n\n").unwrap();
        let (_language, code) = listing.split_once('\n').unwrap();
        assert_eq!(code, fs::read_to_string(in_repository(path)).unwrap(), "{path}");
    }
}
