//! Random commands whose replies do not depend on when they run.
//!
//! A deadline is either past or far off, and one counted from now is never read back exactly, nor
//! compared with another. Redis orders KEYS as it likes, so a script sorts them. FLUSHDB is left out,
//! since here it also aborts a WATCH of an absent key. So is MSETEX with a past time, whose dead keys
//! Redis counts in DBSIZE for a while.

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};

/// `K` is a key, `V` a value, `N` an integer, `F` a float, `T` a TTL, `U` a Unix time and `G` a glob.
/// `a|b` is a choice, `_` joins words within one, and a final `?` makes it optional.
const TEMPLATES: &[&str] = &[
    "GET K",
    "MGET K K K?",
    "SET K V",
    "SET K N|F",
    "SET K V NX|XX|IFEQ_V|IFNE_V? GET? EX_T|PX_T|EXAT_U|PXAT_U|KEEPTTL?",
    "set K V ex_T|keepttl|nx|bogus xx|nx|px_T|get|ex",
    "SETNX|GETSET|APPEND K V",
    "SETEX|PSETEX K T V",
    "GETDEL|STRLEN|TYPE|PERSIST K",
    "GETEX K EX_T|PXAT_U|PERSIST|KEEPTTL?",
    "GETRANGE K N N",
    "MSET|MSETNX K V K_V|K?",
    "MSETEX 1|2|2|0 K V K V NX|XX? EX_T|PXAT_9000000000000|PXAT_0|KEEPTTL?",
    "INCR|DECR K",
    "INCRBY|DECRBY K N",
    "INCRBYFLOAT K F|N",
    "DEL|UNLINK|EXISTS K K?",
    "DELEX K IFEQ_V|IFNE_V|IFEQ|SOON_V?",
    "RENAME|RENAMENX K K",
    "COPY K K DB_0|DB_1|DB_16|DB? REPLACE|REPLACE|SOON?",
    "MOVE K 0|1|1|-1|x",
    "TOUCH K K?",
    "EVAL randomkey 0",
    "SETRANGE K 0|1|5|-1|x V",
    "SETBIT K 0|6|7|21|-1|4294967296 0|1|1|2",
    "GETBIT K 2|7|21|4294967295|N",
    "BITCOUNT K N|-9|12? N|-9|12? BIT|BYTE|SOON?",
    "BITFIELD|BITFIELD_RO K GET|GET|SET u8|i5|u63|i64|u64 0|3|#1|#-1",
    "BITFIELD K INCRBY u1 0 1 OVERFLOW WRAP|SAT|FAIL|SOON INCRBY u2|i1|i5|u16|u63|i64 0|3|#1 N",
    "BITFIELD K INCRBY u1 0 1 OVERFLOW WRAP|SAT|FAIL SET u2|i5|u63|i64 1|#1 0|3|-1|-17|9223372036854775807",
    "EXPIRE|PEXPIRE K T NX|XX|NX_GT|SOON?",
    "EXPIREAT|PEXPIREAT K U NX|XX|GT|LT? XX|LT?",
    "EVAL deadline 1 K",
    "EVAL keys 0 G",
    "DBSIZE|PING|UNWATCH|DISCARD|BOGUS_V|GET|ECHO_V",
    "SELECT 0|0|1|16|x",
    "MULTI|EXEC|EXEC",
    "MULTI|EXEC|WATCH_K",
    "HELLO_4|CLIENT_SETNAME_V|CLIENT_GETNAME|PING_V",
    "EVAL|EVAL|EVAL_RO release|convert|forward|arithmetic|json 1 K V|N|F",
    "EVAL call|pcall 0 GET_K|INCR_K|SET_K_V_NX|MGET_K_K|RENAME_K_K|SELECT_1|BOGUS|GET|INCRBYFLOAT_K_F",
];

fn script(name: &str) -> Option<&'static str> {
    Some(match name {
        "deadline" => {
            "local at = redis.call('pexpiretime', KEYS[1]) \
             return at > 0 and at < 8e12 and 'from now' or {at, redis.call('expiretime', KEYS[1])}"
        }
        "keys" => "local keys = redis.call('keys', ARGV[1]) table.sort(keys) return keys",
        "randomkey" => {
            "local key = redis.call('randomkey') return key and redis.call('exists', key)"
        }
        "release" => {
            "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end"
        }
        "convert" => {
            "return {ARGV[1], #ARGV[1] / 2, true, false, {ok = ARGV[1]}, {err = 'E x'}, nil, 1}"
        }
        "forward" => {
            "redis.call('append', KEYS[1], 1) return redis.call('incrby', KEYS[1], ARGV[1])"
        }
        "arithmetic" => "return redis.call('echo', math.floor(ARGV[1] % 1000 * 64) / 8)",
        "json" => {
            "return cjson.encode({cjson.decode(cjson.encode(ARGV)), redis.call('get', KEYS[1])})"
        }
        "call" => "return redis.call(unpack(ARGV))",
        "pcall" => "local reply = redis.pcall(unpack(ARGV)) return {type(reply), reply}",
        _ => return None,
    })
}

fn choices(word: &str) -> Option<&'static [&'static str]> {
    Some(match word {
        "K" => &["a", "b", "ab", "a*", ""],
        "V" => &["x", "y", "1", "10", "", "two words", "é"],
        "N" => {
            &["0", "1", "-1", "3", "-4", "9223372036854775807", "-9223372036854775808", "01", "+1"]
        }
        "F" => &["0.1", "-2.5", "1e3", "3.0e-5", ".5", "1e18", "123456789.123456789", "1e", "-0"],
        "T" => &["1000000", "2000000", "3000000", "0", "-1", "9223372036854775807", "1.5"],
        "U" => &["9000000000000", "9000000000700", "9500000000000", "1", "0", "-1", "x"],
        "G" => &["*", "a*", "?", "*b", "[ab]", "[^a]*", "a\\*", "[b-a]?", "a[", "??*"],
        _ => return None,
    })
}

/// Commands for a new connection to an empty store.
pub fn sequence(rng: &mut StdRng, length: usize) -> Vec<Vec<String>> {
    (0..length).map(|_| command(rng)).collect()
}

fn command(rng: &mut StdRng) -> Vec<String> {
    let mut args = Vec::new();
    for slot in TEMPLATES.choose(rng).unwrap().split(' ') {
        if slot.ends_with('?') && rng.random() {
            continue;
        }
        let alternatives: Vec<_> = slot.trim_end_matches('?').split('|').collect();
        let chosen = *alternatives.choose(rng).unwrap();
        for word in chosen.split(|letter| letter == '_' && chosen != "EVAL_RO") {
            let random = choices(word).map(|choices| *choices.choose(rng).unwrap());
            args.push(random.or(script(word)).unwrap_or(word).to_owned());
        }
    }
    args
}
