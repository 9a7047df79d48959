//! docs/redis.md lists the commands that exist, and no others.

use std::{collections::BTreeSet, fs};

#[test]
fn the_manual_lists_exactly_the_table() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/redis.md");
    let manual = fs::read_to_string(path).unwrap();
    let section = manual.split("\n## ").find(|section| section.starts_with("Commands\n")).unwrap();
    let cells = section.lines().filter_map(|row| row.strip_prefix('|')?.split('|').nth(1));
    let names = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    let listed: BTreeSet<_> = names.map(|name| name.to_lowercase().replace(' ', "|")).collect();
    assert_eq!(listed, nxkv_redis::command_names().map(String::from).collect());
}
