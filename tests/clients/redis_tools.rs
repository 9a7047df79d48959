//! Redis's own command-line programs against a follower.

use nxkv_tests::{Cluster, command, run};

#[tokio::test]
async fn redis_cli_and_redis_benchmark() {
    let cluster = Cluster::start(3).await;
    let address = cluster.follower().await.redis_address();
    let tool = async |program: &str, args: &str| {
        let (host, port) = (address.ip().to_string(), address.port().to_string());
        let finished =
            run(command(program).args(["-h", &host, "-p", &port]).args(args.split(' '))).await;
        assert_eq!(finished.stderr, "");
        finished.success()
    };
    assert_eq!(tool("redis-cli", "SETNX goldbucket 100").await, "1\n");
    assert_eq!(tool("redis-cli", "-3 GET goldbucket").await, "100\n");
    assert_eq!(tool("redis-cli", "--scan").await, "goldbucket\n");

    tool("redis-benchmark", "-q -n 1000 -t ping,set,get,incr").await;
    assert_eq!(tool("redis-cli", "GET counter:__rand_int__").await, "1000\n");
}
