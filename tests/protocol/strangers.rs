//! Clients that are too many, too slow or too greedy, and the bystander whom they must not harm.

use std::{
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    time::{Duration, Instant},
};

use leveret_proto::amqp::{Method, Properties, Table, Value, frame::PROTOCOL_HEADER};

use super::{
    calls::{consume, declare, persistent, table, with_headers},
    guest,
    wire::{Client, Login},
};
use crate::harness::{Cluster, PATIENCE, eventually, files_under};

fn node_with(settings: &str) -> Cluster {
    let mut cluster = Cluster::plan(1);
    cluster["n1"].configure(settings);
    cluster.start_all();
    cluster
}

fn round_trip(client: &mut Client) {
    client.declare("bystander", table! {});
    client.put("bystander", &["unharmed"]);
    assert_eq!(client.drain("bystander"), ["unharmed"]);
}

/// Whether the broker answers the protocol header, or hangs up.
fn greeted(mut socket: TcpStream) -> Option<TcpStream> {
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(&PROTOCOL_HEADER).and_then(|()| socket.read_exact(&mut [0])).ok().map(|()| socket)
}

#[test]
fn configured_limits_are_offered_and_enforced() {
    let cluster = node_with(
        "max_message_size = 1000\nchannel_max = 3\nconsumer_max_per_channel = 1\nconnection_max = 1\nframe_max = 8192",
    );
    let login = Login { frame_max: 8192, ..guest(&cluster["n1"]) };
    assert!(guest(&cluster["n1"]).try_connect().err().unwrap().text.contains("maximum allowed value (8192)"));
    let mut client = login.connect();
    assert!(login.try_connect().err().unwrap().text.contains("node connection limit (1)"));
    assert_eq!(client.try_publish(("", "q"), &persistent(), &[0; 1000]), Ok(true));
    assert!(
        client.try_publish(("", "q"), &persistent(), &[0; 1001]).unwrap_err().text.contains("max size 1000")
    );
    client.declare("q", table! {});
    client.consume("q", table! {});
    assert!(
        client
            .try_call(&consume("q", "second", true, table! {}))
            .unwrap_err()
            .text
            .contains("maximum (1) of consumers")
    );
    drop(client);
    let mut client = None;
    eventually("the seat is free", || client.insert(login.try_connect()).is_ok());
    let mut client = client.unwrap().unwrap();
    client.send_on(4, &Method::ChannelOpen);
    assert!(client.reply().unwrap_err().text.contains("channel_max (3)"));
}

#[test]
fn deep_tables_large_methods_endless_keys_and_long_http_heads_are_refused() {
    let cluster = Cluster::start(1);
    let login = Login { frame_max: 0, ..guest(&cluster["n1"]) };
    let deep = (0..32).fold(Table::new(), |inner, _| table! { "in": inner });
    assert_eq!(login.connect().try_call(&declare("q", deep)).unwrap_err().code, 502);
    let mut client = login.connect();
    client.send_bytes(b"\x01\0\x01\0\x20\0\0");
    assert!(client.reply().unwrap_err().text.contains("frame_too_large"));
    let keys = table! { "CC": vec![Value::from("key"); 4096] }.to_bytes();
    let refusal = login.connect().try_publish(("amq.topic", ""), &with_headers(&keys), b"").unwrap_err();
    assert!(refusal.text.contains("more than 4096 routing keys"), "{refusal:?}");
    let most = table! { "CC": vec![Value::from("key"); 4095] }.to_bytes();
    login.connect().publish(("amq.topic", ""), &with_headers(&most), "");
    assert_eq!(cluster["n1"].request(Some(&"x".repeat(50_000)), "GET", "whoami", "").0, 431);
}

#[test]
fn dribbled_handshake_runs_out_of_time() {
    let cluster = node_with("handshake_timeout = 1500");
    let mut slow = greeted(TcpStream::connect(cluster["n1"].amqp).unwrap()).unwrap();
    slow.write_all(b"\x01\0\0\0\0\x0f\xff").unwrap();
    round_trip(&mut guest(&cluster["n1"]).connect());
    eventually("the slow client is cut off", || slow.write_all(b"\0").is_err());
    cluster["n1"].await_log("handshake has not ended in time");
}

#[test]
fn lack_of_descriptors_spares_the_disk_and_operators_and_passes() {
    let mut cluster = Cluster::plan(1);
    cluster["n1"].launcher = ["sh", "-c", "ulimit -n 160; exec \"$@\"", "sh"].map(String::from).into();
    cluster["n1"].configure("handshake_timeout = 600000");
    cluster.start_all();
    let (node, dial) = (&cluster["n1"], || TcpStream::connect(cluster["n1"].amqp).unwrap());

    // Those that never log in make way, and never for one that has.
    let mut first = guest(node).connect();
    let mut silent: Vec<_> = (0..40).map(|_| dial()).collect();
    round_trip(&mut guest(node).connect());
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
    node.await_log("have not logged in");
    drop(silent);

    let crowd: Vec<_> = (0..160).map_while(|_| guest(node).try_connect().ok()).collect();
    assert!((20..100).contains(&crowd.len()), "{} were let in", crowd.len());
    // Enough to make the journal open its next file.
    first.declare("q", table! {});
    let body = "x".repeat(12 << 20);
    first.put("q", &[&body, &body, &body]);
    assert_eq!(node.queue("q").unwrap().messages, Some(3));
    drop(crowd);
    eventually("there is room again", || greeted(dial()).is_some());
    assert!(guest(node).connect().drain("q") == [&*body; 3]);
    assert!(!node.log().contains("ERROR"), "{}", node.log());
}

#[test]
fn client_that_stops_reading_gets_only_what_fits_and_the_rest_later() {
    let cluster = Cluster::start(1);
    let [mut bystander, mut deaf] = [(); 2].map(|()| guest(&cluster["n1"]).connect());
    let body = "x".repeat(1 << 20);
    for queue in ["pushed", "pulled"] {
        bystander.declare(queue, table! {});
        bystander.put(queue, &[&*body; 40]);
    }
    deaf.send(&consume("pushed", "", true, table! {}));
    (0..40).for_each(|_| deaf.send(&Method::BasicGet { queue: b"pulled", no_ack: true }));
    eventually("deliveries have begun", || bystander.ready("pulled") < 40);
    crate::harness::throughout(Duration::from_secs(1), "most messages stay in their queues", || {
        round_trip(&mut bystander);
        bystander.ready("pushed") > 20 && bystander.ready("pulled") > 20
    });
    (0..80).for_each(|_| assert!(deaf.wait_for(|method| method.has_content()).unwrap().text() == body));
}

#[cfg(target_os = "linux")]
#[test]
fn many_publishers_to_a_stuck_queue_share_one_budget() {
    let mut cluster = Cluster::plan(3);
    cluster["n1"].configure("vm_memory_high_watermark.absolute = 200MiB");
    cluster.start_all();
    cluster["n2"].client().declare("stuck", &[]);
    let mut bystander = guest(&cluster["n1"]).connect();
    round_trip(&mut bystander);
    let mut publishers: Vec<_> = (0..40).map(|_| guest(&cluster["n1"]).connect()).collect();
    let frames = publishers[0].publish_frames(("", "stuck"), &Properties::default(), &[0; 8000]).repeat(1000);
    let before = cluster["n1"].memory();
    cluster["n2"].freeze();
    let mut peak = before;
    std::thread::scope(|scope| {
        let senders: Vec<_> =
            publishers.iter_mut().map(|client| scope.spawn(|| client.send_bytes(&frames))).collect();
        eventually("all is sent and refused", || {
            peak = peak.max(cluster["n1"].memory());
            senders.iter().all(|sender| sender.is_finished())
        });
    });
    round_trip(&mut bystander);
    assert!(peak < before + (120 << 20), "320 MB of publishes took the node from {before} to {peak} bytes");
}

#[test]
fn repeated_failed_logins_are_slowed_on_amqp_and_http_alike_and_leave_no_secret() {
    let mut cluster = Cluster::plan(1);
    cluster["n1"].variables.push(("LEVERET_LOG", "trace,openraft=off".into()));
    cluster.start_all();
    let node = &cluster["n1"];
    node.ctl(&["add_user", "name", "right-password"]).success();
    node.ctl(&["set_permissions", "name", "", "", ""]).success();
    let login = |password| Login { response: format!("\0name\0{password}-password").into(), ..guest(node) };
    for _ in 0..2 {
        assert_eq!(login("wrong").try_connect().err().unwrap().code, 403);
        assert_eq!(node.request(Some("name:wrong-password"), "GET", "whoami", "").0, 401);
    }
    let began = Instant::now();
    login("right").connect();
    assert!(began.elapsed() >= Duration::from_millis(250));
    assert!(node.log().contains("login refused") && !node.log().contains("-password"));
    for path in files_under(&node.data_dir) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?} is open to others");
    }
}
