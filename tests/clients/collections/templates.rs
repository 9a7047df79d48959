//! Random commands on keys of every type.
//!
//! `a|b` is a choice, `_` joins words within one, a final `?` makes it optional, and ` ; ` parts commands
//! that go together. A word that starts with `$` is drawn by [`draw`].
//!
//! Ranges of names mean something only among equal scores, so they have keys of their own. SPOP takes
//! from a copy, or takes everything, since the two servers draw different members.

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};

pub type Command = Vec<String>;

const TEMPLATES: &[&str] = &[
    "HSET|HMSET $hash $member $value $member_$value|$member_$value|$member?",
    "HSETNX $hash $member $value",
    "HGET|HEXISTS|HSTRLEN $hash $member",
    "HMGET|HDEL $hash $member $member? $member?",
    "HLEN|HKEYS|HVALS|HGETALL $hash",
    "HINCRBY $hash $member $integer",
    "HINCRBYFLOAT $hash $member $float",
    "HRANDFIELD $hash $draws? WITHVALUES|WITHVALUES|WITHSCORES|WITHVALUES_x?",
    "HSCAN $hash 0|0|0|x COUNT 5000 MATCH_$glob? NOVALUES|NOVALUES|COUNT_0|MATCH|TYPE_hash?",
    "LPUSH|RPUSH|LPUSHX|RPUSHX $list $element $element? $element?",
    "LPOP|RPOP $list $count|$count|$count|1_1?",
    "LLEN $list",
    "LINDEX $list $index",
    "LRANGE|LRANGE|LTRIM $list $index $index",
    "LTRIM $list 0|1|2 -1|-2|-3",
    // Redis cuts this index to 32 bits, so it gets no huge one.
    "LSET $list $near|$near|$near|x $element",
    "LINSERT $list BEFORE|AFTER|before|after|BESIDE $element $element",
    "LREM $list $index $element",
    "LPOS $list $element RANK_$index? COUNT_$count? MAXLEN_$count|MAXLEN_$count|RANK?",
    "LMOVE $list $list $side $side",
    "RPOPLPUSH $list $list",
    "LMPOP 1_$list|2_$list_$list|2_none_$list|$count_$list $side COUNT_$count? COUNT_1|$nothing|$nothing?",
    "BLPOP|BRPOP none? $list $list? $timeout",
    "BLMOVE $list $list $side $side $timeout",
    "BRPOPLPUSH $list $list $timeout",
    "BLMPOP $timeout 1_$list|2_none_$list|$count_$list $side COUNT_$count?",
    "SADD|SREM|SMISMEMBER $set $member $member? $member?",
    "SISMEMBER $set $member",
    "SCARD|SMEMBERS $set",
    "SMOVE $set $set $member",
    "SRANDMEMBER $set $draws|$draws|$draws|1_1?",
    "SPOP $set 0|5000|-1|x|1_1",
    "SUNIONSTORE copy $set ; SPOP copy $count? ; SCARD copy ; DEL copy",
    "SUNION|SINTER|SDIFF $set $set? $set?",
    "SUNIONSTORE|SINTERSTORE|SDIFFSTORE $set $set $set? $set?",
    "SINTERCARD 1_$set|2_$set_$set|$count_$set_$set LIMIT_$count|LIMIT_$count|LIMIT?",
    "SSCAN $set 0|0|0|-1 COUNT 5000 MATCH_$glob? NOVALUES|COUNT_x|COUNT_6000?",
    "ZADD $zset $score $member $score_$member?",
    "ZADD $zset NX|XX? GT|LT? CH? INCR? $score $member",
    "ZADD $zset NX|XX|GT|LT|INCR|CH XX|LT|CH? $score $member $score_$member|$score",
    "ZADD $names 0 $member 0_$member?",
    "ZINCRBY $zset $score $member",
    "ZREM|ZMSCORE $zset|$zset|$names $member $member? $member?",
    "ZSCORE $zset $member",
    "ZCARD $zset",
    "ZRANK|ZREVRANK $zset|$names $member WITHSCORE|WITHSCORE|WITHSCORES|WITHSCORE_x?",
    "ZPOPMIN|ZPOPMAX $zset|$zset|$names $count|$count|$count|1_1?",
    "ZMPOP 1_$zset|2_$zset_$zset|2_none_$zset|$count_$zset MIN|MAX|min|LEFT COUNT_$count?",
    "BZPOPMIN|BZPOPMAX none? $zset $zset? $timeout",
    "BZMPOP $timeout 1_$zset|2_none_$zset|$count_$zset MIN|MAX|max|LEFT COUNT_$count?",
    "ZRANDMEMBER $zset $draws? WITHSCORES|WITHSCORES|WITHVALUES?",
    "ZSCAN $zset 0 COUNT 5000 MATCH_$glob? NOVALUES|COUNT_-1|COUNT_6000?",
    "ZRANGE $zset $index $index REV? WITHSCORES? LIMIT_1_-1|LIMIT_0_1|REV|$nothing|$nothing?",
    "ZRANGE $zset $bound $bound BYSCORE REV? LIMIT_$index_$index? WITHSCORES|WITHSCORES|BYLEX?",
    "ZRANGE $names $name $name BYLEX REV? LIMIT_$index_$index|LIMIT_1|WITHSCORES?",
    "ZREVRANGE $zset $index $index WITHSCORES|WITHSCORES|REV|BYSCORE?",
    "ZRANGEBYSCORE|ZREVRANGEBYSCORE $zset $bound $bound WITHSCORES? LIMIT_$index_$index?",
    "ZRANGEBYLEX|ZREVRANGEBYLEX $names $name $name LIMIT_$index_$index|LIMIT_0_3|WITHSCORES?",
    "ZRANGESTORE $zset $zset $index_$index|$bound_$bound_BYSCORE REV? LIMIT_$index_$index|WITHSCORES?",
    "ZRANGESTORE $zset $names $name $name BYLEX REV? LIMIT_$index_$index?",
    "ZCOUNT|ZCOUNT|ZREMRANGEBYSCORE $zset $bound $bound",
    "ZLEXCOUNT|ZLEXCOUNT|ZREMRANGEBYLEX $names $name $name",
    "ZREMRANGEBYRANK $zset $index $index",
    "ZUNION|ZINTER|ZUNIONSTORE_$zset|ZINTERSTORE_$zset 2 $zset $zset|$set WEIGHTS_$score_$score? AGGREGATE_$aggregate?",
    "ZUNION|ZINTER|ZDIFF 1_$zset|2_$set_$zset|3_$zset_$set_$zset WITHSCORES?",
    "ZUNION|ZINTER 2 $zset $zset|$set WEIGHTS_$score_$score AGGREGATE_$aggregate? WITHSCORES",
    "ZDIFFSTORE $zset 1_$zset|2_$zset_$zset|2_$set_$zset|3_$zset_$set_$zset",
    "ZINTERCARD 1_$zset|2_$zset_$zset|2_$set_$zset LIMIT_$count?",
    "ZUNION|ZDIFF|ZINTERCARD|ZINTERSTORE_$zset|ZDIFFSTORE_$zset $count $key $zset WEIGHTS_1|WEIGHTS_1_1|WITHSCORES|LIMIT_1|AGGREGATE_MIN?",
    // Commands on strings and on keys, which meet every type.
    "GET|GETDEL|STRLEN|INCR|DECR $key",
    "TYPE|PERSIST|EXPIRETIME|PEXPIRETIME $key",
    "TTL|PTTL none|text",
    "MGET|EXISTS|TOUCH $key $key?",
    "DEL|UNLINK|DELEX $key",
    "DELEX $key IFEQ|IFNE|SOON $value",
    "SET $key $value NX|XX|IFEQ_$value|IFNE_$value? GET? KEEPTTL?",
    "SETNX|GETSET|APPEND|MSET|MSETNX $key $value",
    "SETEX|PSETEX $key 9000000 $value ; PERSIST $same",
    "MSETEX 1 $key $value NX|XX? KEEPTTL?",
    "GETEX $key EXAT_9000000000|EXAT_1|PERSIST|EX_0?",
    "GETRANGE $key $index $index",
    "INCRBY|DECRBY $key $integer",
    "INCRBYFLOAT $key $float",
    "RENAME|RENAMENX $key $key",
    "EXPIREAT|PEXPIREAT $key 9000000000000|9500000000000|9000000000000|1 NX|XX|GT|LT?",
    "EXPIRE|PEXPIRE $key 9000000|9000000|-1 NX|XX? ; PERSIST $same",
    "SCAN 0 COUNT 200 TYPE_string|TYPE_hash|TYPE_list|TYPE_set|TYPE_ZSET|TYPE_stream?",
    "KEYS_*1|DBSIZE|RANDOMKEY",
    "COPY $key $key DB_0|DB_1|DB_16? REPLACE?",
    "MOVE $key 1|1|1|0|16 ; SELECT 1 ; MOVE $same|$key 0 ; SELECT 0",
    "SETRANGE $string|$key $near|$near|x $value",
    "GETBIT $string|$key $offset",
    "SETBIT $string|$key $offset 0|1|1|2",
    "BITCOUNT $string|$key $index_$index|$index_$index_BIT|$index_$index_BYTE|$index?",
    "BITFIELD $string|$key OVERFLOW_SAT|OVERFLOW_FAIL|OVERFLOW_WRAP? GET_$field_$offset|SET_$field_$offset_$near|INCRBY_$field_$offset_$integer GET_u8_#1?",
    "BITFIELD-RO $string|$key GET_$field_$offset|GET_i8_#1|SET_u8_0_1?",
    "PUBLISH channel $value",
];

/// The keys that commands write.
pub const KEYS: [&str; 12] =
    ["h1", "h2", "l1", "l2", "s1", "s2", "z1", "z2", "t1", "t2", "names1", "names2"];

/// Where a sequence's collections start out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layout {
    /// In their keys' records.
    Inline,
    /// Apart, as each has more than 64 members or 3 KiB, or is about to.
    Spilled,
}

/// Commands that fill an empty store.
pub fn fill(rng: &mut StdRng, layout: Layout) -> Vec<Command> {
    let mut commands = vec![words("SET text words"), words("SET t1 10")];
    for key in KEYS {
        let (name, member) = match key.trim_end_matches(['1', '2']) {
            "h" => ("HSET", "$next $value"),
            "l" => ("RPUSH", "$element"),
            "s" => ("SADD", "$next"),
            "z" => ("ZADD", "$plain $next"),
            "names" => ("ZADD", "0 $next"),
            _ => continue,
        };
        let (count, has_long) = match (layout, rng.random_range(0..4)) {
            (Layout::Inline, _) => (rng.random_range(1..9), false),
            (Layout::Spilled, 0) => (rng.random_range(1..9), true),
            (Layout::Spilled, 1) => (rng.random_range(62..68), false),
            (Layout::Spilled, _) => (rng.random_range(65..200), false),
        };
        let mut command = words(&format!("{name} {key}"));
        let first = rng.random_range(0..4);
        for next in (first..first + count).map(member_name).chain(has_long.then(long)) {
            command.extend(member.split(' ').map(|word| match word {
                "$element" if next == long() => long(),
                "$next" => next.clone(),
                _ => draw(rng, layout, word),
            }));
        }
        commands.push(command);
    }
    commands
}

/// One command, or a few that go together.
pub fn commands(rng: &mut StdRng, layout: Layout) -> Vec<Command> {
    let mut commands: Vec<Command> = Vec::new();
    for template in TEMPLATES.choose(rng).unwrap().split(" ; ") {
        let mut command = Vec::new();
        for slot in template.split(' ') {
            if slot.ends_with('?') && rng.random() {
                continue;
            }
            let choices: Vec<_> = slot.trim_end_matches('?').split('|').collect();
            for word in choices.choose(rng).unwrap().split('_') {
                match word {
                    "$nothing" => {}
                    "$same" => command.push(commands[0][1].clone()),
                    "BITFIELD-RO" => command.push("BITFIELD_RO".into()),
                    _ => command.push(draw(rng, layout, word)),
                }
            }
        }
        commands.push(command);
    }
    commands
}

pub fn words(line: &str) -> Command {
    line.split(' ').map(String::from).collect()
}

/// Some share more of their start than a sorted set's header keeps of its ends.
fn member_name(number: usize) -> String {
    if number % 7 == 3 { format!("m{}{number}", "-".repeat(50)) } else { format!("m{number}") }
}

fn long() -> String {
    "m5".repeat(1600)
}

fn draw(rng: &mut StdRng, layout: Layout, word: &str) -> String {
    let is_spilled = layout == Layout::Spilled;
    let reach: i64 = if is_spilled && rng.random() { 210 } else { 9 };
    // What to draw as a rule, and the odd ones, which come one time in eight.
    let is_odd = rng.random_ratio(1, 8);
    let pick = |rng: &mut StdRng, words: &[&str]| words.choose(rng).unwrap().to_string();
    match word {
        "$key" => pick(rng, &KEYS[..10]),
        "$hash" | "$list" | "$set" | "$zset" if is_odd => pick(rng, &KEYS[..10]),
        "$hash" | "$list" | "$set" | "$zset" => {
            format!("{}{}", &word[1..2], rng.random_range(1..3))
        }
        "$string" => pick(rng, &["t1", "t2"]),
        "$names" => pick(rng, &["names1", "names2", "names1", "names2", "text"]),

        "$member" | "$element" | "$value" if is_odd && is_spilled && rng.random() => long(),
        "$member" | "$element" if is_odd => pick(rng, &["", "é", "m1\0", "m", "two words", "7"]),
        "$member" => member_name(rng.random_range(0..reach as usize)),
        "$element" => member_name(rng.random_range(0..reach as usize / 8 + 4)),
        "$value" => pick(rng, &["x", "1", "10", "-3", "", "2.5", " 1", "9223372036854775807"]),
        "$glob" => pick(rng, &["*", "m1*", "m?", "*[2-4]", "[^m]*", "m\\1", ""]),
        "$name" if is_odd => pick(rng, &["", "m1", "+a", "[", "(", "-", "+"]),
        "$name" if rng.random_ratio(1, 3) => pick(rng, &["-", "+"]),
        "$name" => pick(rng, &["[", "("]) + &draw(rng, layout, "$member"),

        "$index" | "$count" | "$integer" if is_odd => {
            pick(rng, &["9223372036854775807", "-9223372036854775808", "-1", "0", "x", "1.0", ""])
        }
        "$index" | "$near" | "$integer" => rng.random_range(-reach..reach).to_string(),
        "$count" => rng.random_range(0..reach / 2).to_string(),
        "$draws" if is_odd => pick(rng, &["9223372036854775807", "-9223372036854775808", "x"]),
        "$draws" => rng.random_range(-reach..reach).to_string(),
        "$offset" if is_odd => pick(rng, &["-1", "x", "4294967296", "#2"]),
        "$offset" => rng.random_range(0..reach).to_string(),
        "$field" => pick(rng, &["u8", "i8", "u16", "i5", "u1", "i64", "u63", "u64", "x"]),

        "$score" | "$bound" | "$float" if is_odd => pick(
            rng,
            &[
                "inf",
                "-inf",
                "+inf",
                "nan",
                "x",
                "",
                " 1",
                "1e400",
                "1e-400",
                "1e308",
                "-0",
                "0.1",
                "1e-7",
                "1900000000000",
                "1e17",
                "1.5e22",
                "123456789.125",
                "(",
                "1e",
            ],
        ),
        "$bound" if rng.random_ratio(1, 3) => pick(rng, &["-inf", "+inf", "(inf", "(-inf"]),
        "$bound" => pick(rng, &["", "("]) + &draw(rng, layout, "$plain"),
        "$score" | "$float" | "$plain" => {
            (rng.random_range(-reach..reach) as f64 / 2.0).to_string()
        }
        "$aggregate" => pick(rng, &["SUM", "MIN", "MAX", "min", "max", "MEAN"]),

        "$side" if is_odd => pick(rng, &["left", "right", "MIN"]),
        "$side" => pick(rng, &["LEFT", "RIGHT"]),
        "$timeout" if is_odd => pick(rng, &["-1", "x", "1e30"]),
        "$timeout" => "0.002".into(),
        _ if word.starts_with('$') => panic!("no such word: {word}"),
        _ => word.into(),
    }
}
