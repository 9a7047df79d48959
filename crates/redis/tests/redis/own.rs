//! The inputs that only nxkv is given. The tests on real processes use this module too.

pub const SCENARIOS: &str = include_str!("../scenarios/nxkv.txt");

pub fn hostile_scripts() -> impl Iterator<Item = &'static str> {
    include_str!("../scenarios/hostile.lua").lines().skip(1)
}
