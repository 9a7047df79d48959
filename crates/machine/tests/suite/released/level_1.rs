//! Level 1, as release 0.1.0 applied it.

use nxkv_machine::{
    command::{Batch, RequestId, Txn, guard},
    op,
};
use prost::Message;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::replica::{Replica, bytes, parse};

/// Never change these, nor `digest_of_a_long_history`: the release itself gave its result.
const FORMS: &str = "get K|set K V|set K V nx get ttl=T|set K V xx keepttl|set K V ifeq=1 at=A|\
    set K V ifne=2 ttl=T|del K|del K ifeq=2|expire K ttl=T|expire K ttl=T gt|expire K at=A lt|\
    expire K ttl=T nx|expire K|incr K 9|append K x|rename K a|rename K b nx|setmany K:V c:V nx ttl=T|\
    setmany K:V d:V|scan '' limit=2|scan '' limit=1 cursor=0|count|flush|set K V db=1 ttl=T|flush db=1|\
    acquire K V ttl=T ticket=V|acquire K V ttl=T ticket=T wait|acquire K V ttl=T ticket=V wait|\
    cancel K V ticket=V|cancel K V ticket=T|keepwaiting|limit 2T|limit 9999|limit 9999";

/// Of every outcome and every state.
fn digest_of_a_long_history(mut replica: Replica) -> u64 {
    let mut draws = 0u64;
    let mut below = |bound: u64| {
        draws += 1;
        xxh3_64(&draws.to_le_bytes()) % bound
    };
    let (forms, mut digest) = (FORMS.split('|').collect::<Vec<_>>(), Xxh3Default::new());
    let session = replica.run("open 1").token;
    for sequence in 1..20_000 {
        replica.now_ms += [0, 0, 1, 5, 20, 60][below(6) as usize] + below(200) / 199 * 6_000;
        replica.term += below(300) / 299;
        let mut txns = vec![Txn::default(); below(4) as usize];
        for txn in &mut txns {
            for _ in 0..=below(3) {
                let line = forms[below(forms.len() as u64) as usize]
                    .replace('K', ["a", "b", "c", "d"][below(4) as usize])
                    .replace('V', &(1 + below(3)).to_string())
                    .replace('T', &(10 + below(8) * 11).to_string())
                    .replace('A', &(999_990 + replica.now_ms + below(90)).to_string());
                txn.ops.push(parse(&line));
            }
            let tests = [
                guard::Kind::Revision(0),
                guard::Kind::UnchangedSince(sequence),
                guard::Kind::StoreVersion(0),
                guard::Kind::QueueVersion(0),
            ];
            let test = tests.get(below(24) as usize).cloned();
            txn.reserve_ms = if test.is_some() { below(2) as u32 * 30 } else { 0 };
            txn.guards.extend(test.map(|test| op::guard(0, bytes("a"), test)));
            (txn.all_or_nothing, txn.follows) = (below(2) == 0, below(2) == 0);
        }
        let id = Some(RequestId { session, sequence, done_below: sequence - 1 });
        let report = replica.apply(Some(Batch { origin: 1 + below(3), id, txns }));
        for outcome in report.answer.unwrap().outcomes.unwrap() {
            digest.update(&outcome.encode_to_vec());
        }
        for (key, value) in &replica.state.0 {
            digest.update(key);
            digest.update(value);
        }
    }
    digest.digest()
}

#[test]
fn level_1_replays_as_in_release_0_1_0() {
    assert_eq!(
        digest_of_a_long_history(Replica { level: 1, ..Replica::new() }),
        5_006_984_963_935_234_582
    );
}
