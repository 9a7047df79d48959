//! Tests that need programs which `run.sh` installs: real Redis clients, and Redis itself.

mod differential;
mod libraries;
mod lua_libraries;
mod random;
#[path = "../../crates/redis/tests/redis/scenario.rs"]
mod scenario;
#[path = "../tests/redis/wire.rs"]
mod wire;
