//! Data from an earlier version opens whole. Data or a peer from a later one is refused.

mod newer_peer;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use lapin::message::Delivery;
use lapin::types::AMQPValue;

use crate::harness::*;

/// One node, not yet started, on the folder that `make-fixture` has written.
fn format_1() -> Cluster {
    let cluster = Cluster::plan(1);
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/upgrade/format-1.tar.gz");
    run(Command::new("tar").args(["-xozf", archive, "-C"]).arg(cluster.folder.path())).success();
    cluster
}

fn header(delivery: &Delivery, name: &str) -> Option<AMQPValue> {
    delivery.properties.headers().as_ref()?.inner().get(name).cloned()
}

#[test]
fn folder_of_format_1_opens_whole() {
    let mut cluster = format_1();
    assert!(cluster["n1"].data_dir.join("metadata/snapshot").exists());
    cluster.start_all();
    let node = &cluster["n1"];
    assert_eq!(node.api("GET", "vhosts/shop", "").1["description"], "the shop");
    assert_eq!(node.api("GET", "users/app", "").1["tags"][0], "monitoring");
    assert_eq!(node.api("GET", "permissions/shop/app", "").1["configure"], "");
    assert_eq!(node.api("GET", "queues/shop/once", "").1["policy"], "once");

    let client = Client::connect(&node.url_as("app:secret", "shop")).unwrap();
    client.publish("amq.topic", "order.late", 9..10, 8);
    let ranked = client.drain("ranked");
    assert_eq!(Vec::from_iter(ranked.iter().map(number)), [2, 5, 8, 1, 4, 7, 0, 3, 6, 9]);
    assert_eq!((ranked[0].exchange.as_str(), ranked[0].routing_key.as_str()), ("amq.topic", "order.new"));
    assert_eq!(header(&ranked[0], "shop"), Some(AMQPValue::LongString("north".into())));

    let tried = client.drain("tried");
    assert_eq!(Vec::from_iter(tried.iter().map(number)), [0, 1]);
    assert_eq!(header(&tried[0], "x-delivery-count"), Some(AMQPValue::LongLongInt(3)));

    // The first key has outlived its message.
    for number in 0..3_u64 {
        let properties = persistent().with_message_id(format!("key-{number}").into());
        client.send("", "once", &(10 + number).to_be_bytes(), properties).unwrap().wait().unwrap();
    }
    client.expect("once", [1, 12]);

    eventually("the delayed message is routed", || client.count("due").unwrap() > 0);
    client.expect("due", [7]);
    assert!(!node.log().contains("ERROR"), "{}", node.log());
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, (SystemTime, Option<Vec<u8>>)> {
    let read = |path: &PathBuf| (path.metadata().unwrap().modified().unwrap(), fs::read(path).ok());
    files_under(folder).into_iter().map(|path| (path.clone(), read(&path))).collect()
}

#[track_caller]
fn assert_refused_untouched(node: &mut Node, file: &Path) {
    let before = contents(&node.data_dir);
    node.spawn();
    let reason = format!("{} has format 2, and this version of Leveret reads up to 1", file.display());
    node.finish().assert_failure(1, &reason);
    assert!(contents(&node.data_dir) == before, "the folder has changed");
}

#[test]
fn newer_folder_is_refused_and_left_as_it_is() {
    let mut cluster = format_1();
    let folder = cluster["n1"].data_dir.clone();
    let mut identity = fs::read(folder.join("identity")).unwrap();
    identity[0] = 2;
    let (words, checksum) = identity.split_last_chunk_mut().unwrap();
    *checksum = crc32fast::hash(words).to_le_bytes();
    fs::write(folder.join("identity"), identity).unwrap();
    assert_refused_untouched(&mut cluster["n1"], &folder);
}

#[test]
fn newer_journal_is_refused_and_its_folder_left_as_it_is() {
    let mut cluster = format_1();
    let files = files_under(&cluster["n1"].data_dir).into_iter();
    let newest = files.filter(|file| file.extension().is_some_and(|end| end == "journal")).max().unwrap();
    let mut journal = fs::read(&newest).unwrap();
    journal["LEVERETJ".len()] = 2;
    fs::write(&newest, journal).unwrap();
    assert_refused_untouched(&mut cluster["n1"], &newest);
}
