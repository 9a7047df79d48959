//! Tests that need programs which `run.sh` installs: real Redis clients, and Redis itself.

mod balancer;
mod collections;
mod differential;
mod failover;
mod go;
mod import;
mod java;
mod lua_libraries;
mod node;
mod php;
mod program;
mod python;
mod random;
mod redis_tools;
mod ruby;
#[path = "../../crates/redis/tests/redis/scenario.rs"]
mod scenario;
#[path = "../tests/operations/secrets.rs"]
#[expect(dead_code, reason = "these tests need only a part of it")]
mod secrets;
mod status_page;
#[expect(dead_code, reason = "these tests need only a part of it")]
#[path = "../tests/redis/wire.rs"]
mod wire;

use nxkv_tests::{checkout, read};
