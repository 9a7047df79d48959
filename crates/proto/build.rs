//! Compiles `proto/` with protox, so that building needs no protoc.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const PUBLIC: [&str; 6] = [
    "nxkv/v1/kv.proto",
    "nxkv/v1/lock.proto",
    "nxkv/v1/watch.proto",
    "nxkv/v1/cluster.proto",
    "nxkv/v1/users.proto",
    "nxkv/v1/insight.proto",
];
const INTERNAL: [&str; 6] = [
    "nxkv/internal/user.proto",
    "nxkv/internal/collection.proto",
    "nxkv/internal/command.proto",
    "nxkv/internal/state.proto",
    "nxkv/internal/raft.proto",
    "nxkv/internal/peer.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");

    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("public.bin"), protox::compile(PUBLIC, ["proto"])?.encode_to_vec())?;

    let grpc = env::var_os("CARGO_FEATURE_GRPC").is_some();
    tonic_prost_build::configure()
        .build_client(grpc)
        .build_server(grpc)
        .bytes(".")
        .boxed(".nxkv.command.Reply.page")
        .boxed(".nxkv.command.Reply.elements")
        .boxed(".nxkv.command.Op.kind.collection")
        .boxed(".nxkv.command.Op.kind.change_user")
        .boxed(".nxkv.state.Record.value.collection")
        .compile_fds(protox::compile(PUBLIC.iter().chain(&INTERNAL), ["proto"])?)?;
    Ok(())
}
