//! Compiles `protos/` without `protoc`.

use std::{error::Error, fs};

/// Messages of `queue.proto` that have a hand-written Rust type.
const OWN_TYPES: [&str; 7] = ["NodeId", "QueueId", "ConsumerId", "Epoch", "Position", "IdRange", "IdSet"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=protos");
    let files =
        fs::read_dir("protos")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    let mut builder = tonic_prost_build::configure().bytes(".");
    // These are rare and large. Inline, they would double the size of every frame and record.
    builder = builder.boxed(".leveret.queue.ToMirror.kind.open").boxed(".leveret.journal.Record.kind.reset");
    builder = builder.boxed(".leveret.queue.Store.screening").boxed(".leveret.queue.Reply.answer.page");
    for name in OWN_TYPES {
        builder = builder.extern_path(format!(".leveret.queue.{name}"), format!("crate::{name}"));
    }
    Ok(builder.compile_fds(protox::compile(files, ["protos"])?)?)
}
