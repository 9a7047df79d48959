//! What can befall `once` between its work and its record.

use std::time::Duration;

use nxkv_client::{Error, ErrorKind, Once};
use nxkv_tests::{Cluster, eventually};
use tokio::sync::Notify;

use crate::{driver::Drivers, faults::through_proxy};

const LONG: Duration = Duration::from_secs(600);

#[tokio::test]
async fn a_record_is_tried_for_as_long_as_its_claim_lasts() {
    let cluster = Cluster::solo().await;
    let (mut lasting, proxy) = through_proxy(&cluster, Duration::from_secs(3)).await;
    let mut lapsing = Drivers::start(&proxy.address().to_string(), Duration::from_secs(5), &[]);
    lasting.ask("once lasting/@ 600000", "working").await;
    lapsing.ask("once lapsing/@ 3000", "working").await;
    proxy.close();
    lasting.tell("receipt").await;
    // This takes longer than the timeout of the others.
    lapsing.ask("receipt", "NotStored: *was done*(outcome unknown)").await;
    proxy.open();
    lasting.expect("receipt").await;
    lasting.ask("once lasting/@ 600000", "receipt").await;
}

#[tokio::test]
async fn a_rust_future_that_is_dropped_after_the_work_still_stores_the_result() {
    let cluster = Cluster::solo().await;
    let (client, worked) = (cluster.client(), Notify::new());
    let work = async {
        worked.notify_one();
        Ok::<_, Error>("receipt")
    };
    tokio::select! {
        biased;
        ended = client.once("k", LONG, None, work) => panic!("it was not dropped: {ended:?}"),
        () = worked.notified() => {}
    }
    let again = || client.once("k", LONG, None, async { Ok::<_, Error>("a second receipt") });
    eventually("the record", async || again().await.unwrap() != Once::UnderWay).await;
    assert_eq!(again().await.unwrap(), Once::Done("receipt".into()));
}

#[tokio::test]
async fn a_rust_error_has_the_result_that_was_not_stored() {
    let cluster = Cluster::solo().await;
    let too_large = vec![b'v'; 1 << 20];
    let work = async { Ok::<_, Error>(&too_large) };
    let error = cluster.client().once("k", LONG, LONG, work).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotStored);
    assert!(error.result().is_some_and(|result| *result == too_large));
}
