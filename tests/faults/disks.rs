//! Data folders on loop-mounted ext4, which can lose power, hang and fill up.

use std::process::Command;
use std::time::{Duration, Instant};

use futures::StreamExt;
use lapin::types::AMQPValue;

use crate::harness::*;
use crate::shell;

/// Must be dropped before its cluster: a process that waits on a frozen disk cannot be killed.
struct Disk(String);

impl Disk {
    fn under(node: &mut Node) -> Self {
        let path = node.home.join(format!("disk-{}", node.name));
        node.data_dir = path.join("data");
        let disk = Self(path.display().to_string());
        disk.run("mkdir $disk; truncate -s 256M $disk.img; mkfs.ext4 -q -m 0 $disk.img");
        disk.mount();
        disk
    }

    /// The long commit interval leaves on disk only what the node has synced itself.
    fn mount(&self) {
        self.run("mount -o loop,commit=300,noauto_da_alloc $disk.img $disk");
    }

    #[track_caller]
    fn run(&self, line: &str) {
        shell(&format!("disk={}; {line}", self.0));
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        run(Command::new("fsfreeze").args(["--unfreeze", &self.0]));
        run(Command::new("umount").args(["--lazy", &self.0]));
    }
}

#[test]
fn power_cut_on_every_node_keeps_definitions_and_confirmed_messages() {
    let mut cluster = Cluster::plan(3);
    let disks: Vec<_> = cluster.nodes.iter_mut().map(Disk::under).collect();
    cluster.start_all();
    cluster["n1"].set_policy("ha", "", TWO_COPIES);
    for name in cluster.names() {
        let client = cluster[&name].client();
        client.declare(&name, &[]);
        let load = Load::through(cluster["n2"].client(), "", &name, 16 << 10);
        eventually("there is a backlog", || load.acks() > 800);
        cluster[&name].ctl(&["add_user", &name, "secret"]).success();
        client.bind(&name, "amq.direct", &name);
        disks.iter().for_each(|disk| disk.run("echo unsynced > $disk/canary"));

        cluster.kill_all();
        // Without -f this is EXT4_IOC_SHUTDOWN with no flush of the log.
        disks.iter().for_each(|disk| disk.run("xfs_io -x -c shutdown $disk"));
        for disk in &disks {
            disk.run("umount $disk");
            disk.mount();
            disk.run("test ! -s $disk/canary");
        }
        cluster.start_all();
        cluster["n3"].await_copies(&name, 2);
        let client = cluster["n3"].client();
        load.finish().verify(&client, &name);
        assert_eq!(cluster["n1"].api("GET", &format!("users/{name}"), "").0, 200);
        client.publish("amq.direct", &name, 0..1, 64);
        client.expect(&name, 0..1);
    }
}

/// `q` is led by n1, whose disk has the fault until it is mended.
fn mirror_takes_over(fault: &str, mend: &str) {
    let mut cluster = Cluster::plan(3);
    let disk = Disk::under(&mut cluster["n1"]);
    // An alarm would block the load before the node meets the fault.
    cluster["n1"].configure("disk_free_limit.absolute = 0");
    cluster.start_all();
    cluster["n1"].set_policy("ha", "", TWO_COPIES);
    cluster["n1"].client().declare("q", &[]);
    let load = Load::through(cluster["n2"].client(), "", "q", 16 << 10);
    disk.run(fault);
    cluster["n2"].await_queue("q", "leaves n1", |queue| queue.has_copies(2) && !queue.is_on("n1"));
    let tally = load.finish_unharmed();

    disk.run(mend);
    cluster["n1"].await_ready();
    cluster["n2"].set_policy("ha", "", r#"{"ha-mode":"nodes","ha-params":["n1"]}"#);
    cluster["n2"].await_queue("q", "is back on n1", |queue| queue.has_copies(1) && queue.leader == "n1");
    tally.verify(&cluster["n1"].client(), "q");
}

#[test]
fn leader_with_a_hung_disk_is_replaced_and_serves_again_afterwards() {
    mirror_takes_over("fsfreeze --freeze $disk", "fsfreeze --unfreeze $disk");
}

#[test]
fn delayed_message_comes_while_the_disk_hangs() {
    let mut cluster = Cluster::plan(1);
    let disk = Disk::under(&mut cluster["n1"]);
    cluster.start_all();
    let client = cluster["n1"].client();
    client.declare_delayed(&[("x-delayed-type", AMQPValue::LongString("fanout".into()))]).unwrap();
    client.declare("q", &[]);
    client.bind("q", "later", "");
    let mut consumer = client.consume("q");
    let delayed = persistent().with_headers(table(&[("x-delay", AMQPValue::LongInt(900))]));
    // A try counts only if the disk hung before the message was due.
    let hung_in_time = |_| {
        let sent = Instant::now();
        assert!(client.send("later", "", b"due", delayed.clone()).unwrap().wait().unwrap().is_ack());
        disk.run("fsfreeze --freeze $disk");
        let in_time = sent.elapsed() < Duration::from_millis(900);
        assert_eq!(consumer.next().wait().unwrap().unwrap().data, b"due");
        disk.run("fsfreeze --unfreeze $disk");
        in_time
    };
    assert!((0..10).any(hung_in_time));
}

#[test]
fn only_node_survives_a_full_disk_in_the_same_process_with_all_that_it_confirmed() {
    let mut cluster = Cluster::plan(1);
    let disk = Disk::under(&mut cluster["n1"]);
    // Without the alarm, the node runs into the end of the disk.
    cluster["n1"].configure("disk_free_limit.absolute = 0");
    cluster.start_all();
    cluster["n1"].client().declare("q", &[]);
    let load = Load::through(cluster["n1"].client(), "", "q", 16 << 10);
    disk.run("! cat /dev/zero > $disk/ballast");
    cluster["n1"].await_log("waiting until 16 MiB can be written");
    assert_eq!(cluster["n1"].request(None, "GET", "health/checks/ready-to-serve-clients", "").0, 503);
    let tally = load.finish();
    disk.run("rm $disk/ballast");
    cluster["n1"].await_ready();
    tally.verify(&cluster["n1"].client(), "q");
}

#[test]
fn node_starts_on_a_disk_that_is_full_of_its_trash() {
    let mut cluster = Cluster::plan(1);
    let disk = Disk::under(&mut cluster["n1"]);
    cluster.start_all();
    cluster.kill_all();
    disk.run(
        "! cat /dev/zero > $disk/data/journal/trash-1; sync; ! cat /dev/zero >> $disk/data/journal/trash-1",
    );
    cluster.start_all();
    disk.run("test ! -e $disk/data/journal/trash-1");
}

#[test]
fn leader_with_a_full_disk_is_replaced_and_serves_again_once_there_is_space() {
    mirror_takes_over("! cat /dev/zero > $disk/ballast", "rm $disk/ballast");
}
