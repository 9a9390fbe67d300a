//! What must hold of our parsers for any bytes. libFuzzer and the seeded tests run the same checks.

mod amqp;
mod disk;
mod text;

pub use amqp::{frames, tables};
pub use disk::{journal, segments};
pub use text::{scripts, settings};

/// Valid inputs of a check, for mutation to start from.
pub fn seeds(check: &str) -> Vec<Vec<u8>> {
    match check {
        "frames" => amqp::frame_seeds(),
        "tables" => vec![amqp::table().to_bytes()],
        "settings" => text::SETTINGS.map(Vec::from).into(),
        "scripts" => text::SCRIPTS.map(Vec::from).into(),
        _ => disk::seeds(),
    }
}

/// Puts the seeds where cargo-fuzz looks for them.
pub fn sow(check: &str) {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(check);
    std::fs::create_dir_all(&folder).unwrap();
    for (number, seed) in seeds(check).iter().enumerate() {
        std::fs::write(folder.join(format!("seed-{number}")), seed).unwrap();
    }
}
