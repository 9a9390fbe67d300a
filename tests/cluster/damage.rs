//! A node with a damaged file heals or refuses to start. It never serves the damage or spreads it.

use std::fs;
use std::path::PathBuf;

use futures::StreamExt;

use crate::harness::*;

const MESSAGES: u64 = 300;
/// Together more than one journal file holds.
const SIZE: usize = 128 << 10;

/// An offset among the bytes that were written, however much space the file has reserved.
fn spot(bytes: &[u8]) -> usize {
    bytes.len().min(2 << 20) / 2
}

fn flip(mut bytes: Vec<u8>) -> Vec<u8> {
    let offset = spot(&bytes);
    bytes[offset] ^= 4;
    bytes
}

fn shorten(bytes: Vec<u8>) -> Vec<u8> {
    bytes[..spot(&bytes)].to_vec()
}

fn journal_files(node: &Node) -> Vec<PathBuf> {
    let entries = fs::read_dir(node.data_dir.join("journal")).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.filter(|path| path.metadata().unwrap().len() > 1 << 20).collect();
    files.sort();
    assert!(files.len() > 1, "{files:?}");
    files
}

/// The damaged node is the leader, and all nodes were down, so that nothing makes another copy lead.
fn survives(file: fn(&Node) -> PathBuf, damage: fn(Vec<u8>) -> Vec<u8>) {
    let mut cluster = Cluster::mirrored();
    let client = cluster["n1"].client();
    client.declare("q", &[]);
    (0..MESSAGES).step_by(20).for_each(|first| client.publish("", "q", first..first + 20, SIZE));
    cluster.kill_all();
    let path = file(&cluster["n1"]);
    fs::write(&path, damage(fs::read(&path).unwrap())).unwrap();

    cluster.nodes.iter_mut().for_each(Node::spawn);
    let node = &mut cluster["n1"];
    eventually("n1 serves or exits", || {
        node.has_exited() || node.is_ready() || node.log().contains("damaged")
    });
    cluster["n2"].await_ready();
    cluster["n2"].await_queue("q", "runs", |queue| queue.messages.is_some());
    let client = cluster["n2"].client();
    let mut consumer = client.consume("q");
    let found: Vec<_> = (0..MESSAGES).map(|_| number(&consumer.next().wait().unwrap().unwrap())).collect();
    assert_eq!(found, Vec::from_iter(0..MESSAGES));
    let node = &mut cluster["n1"];
    eventually("n1 serves or exits", || node.has_exited() || node.is_ready());
    if node.has_exited() {
        node.finish().assert_failure(1, "damaged");
        node.wipe();
        node.start();
    }
    node.client().fill("q", 0..1);
}

#[test]
fn segment_with_a_flipped_bit_loses_nothing() {
    survives(|node| journal_files(node).remove(0), flip);
}

#[test]
fn shortened_segment_loses_nothing() {
    survives(|node| journal_files(node).remove(0), shorten);
}

#[test]
fn newest_journal_file_with_a_flipped_bit_loses_nothing() {
    survives(|node| journal_files(node).pop().unwrap(), flip);
}

#[test]
fn shortened_newest_journal_file_loses_nothing() {
    survives(|node| journal_files(node).pop().unwrap(), shorten);
}

#[test]
fn damaged_raft_snapshot_is_not_used() {
    let mut cluster = Cluster::mirrored();
    let client = cluster["n1"].client();
    client.declare("q", &[]);
    client.fill("q", 0..10);
    let path = cluster["n1"].data_dir.join("metadata/snapshot");
    // A snapshot takes thousands of changes, which many connections make faster than one.
    std::thread::scope(|scope| {
        for writer in 0..25 {
            let (client, path) = (cluster["n1"].client(), &path);
            scope.spawn(move || {
                for index in (0..400).take_while(|_| !path.exists()) {
                    client.bind("q", "amq.direct", &format!("{writer}.{index}"));
                }
            });
        }
    });
    eventually("there is a snapshot", || path.exists());
    cluster["n1"].kill();
    let whole = fs::read(&path).unwrap();
    for damage in [flip, shorten] {
        fs::write(&path, damage(whole.clone())).unwrap();
        run(&mut cluster["n1"].command()).assert_failure(1, "damaged");
    }
    cluster["n1"].wipe();
    cluster["n1"].start();
    let client = cluster["n1"].client();
    client.publish("amq.direct", "0.0", 10..11, 64);
    client.expect("q", 0..11);
}
