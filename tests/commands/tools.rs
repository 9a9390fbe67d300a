//! `local`, `chaos` and `perf`, from end to end.

use std::net::TcpListener;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::Value;

use crate::harness::*;

#[test]
fn local_runs_a_cluster_restarts_a_killed_node_and_stops_on_interrupt() {
    let (_turn, ports, home) = (Turn::take(), Ports::claim(), tempfile::tempdir().unwrap());
    let command = |line: &str| {
        let mut command = leveret(home.path());
        command.args(line.split(' '));
        command
    };
    let [amqp, http, cluster] = [0, 3, 6].map(|index| ports.get(index));
    let line = format!("local --amqp-port {amqp} --http-port {http} --cluster-port {cluster}");
    let mut local = Process::spawn(&mut command(&line));
    eventually("local is ready", || local.stdout().contains("Ctrl-C") || local.exit().is_some());
    assert!(local.exit().is_none(), "{:?}", local.finish());
    let pids = |text: String| -> Vec<_> {
        let numbers = text.split("pid ").skip(1).map(|rest| rest.split_whitespace().next()?.parse().ok());
        numbers.map(|number| number.and_then(Pid::from_raw).unwrap()).collect()
    };
    run(&mut command(&line)).assert_failure(1, "a cluster already runs");

    run(&mut command(&format!("ctl set_policy ha .* {TWO_COPIES}"))).success();
    let connect = |node| Client::connect(&format!("amqp://127.0.0.1:{}/%2F", ports.get(node))).unwrap();
    connect(0).declare("q", &[]);
    connect(1).fill("q", 0..10);
    kill_process(pids(local.stdout())[0], Signal::KILL).unwrap();
    eventually("local reports the death", || local.stdout().contains("n1 stopped"));
    eventually("ctl finds another node", || run(&mut command("ctl list_queues -s")).stdout == "q\t10\n");
    assert!(run(&mut command("local start n1")).success().contains("n1 is ready"));
    assert!(run(&mut command("ctl -n n1 cluster_status")).success().contains("status of node n1"));
    connect(0).expect("q", 0..10);

    local.signal(Signal::INT);
    let nodes = pids(local.finish().success());
    assert!(nodes.len() == 4 && nodes.into_iter().all(|pid| test_kill_process(pid).is_err()));
    run(&mut command(&format!("{line} --nodes 2"))).assert_failure(1, "made with --nodes 3");
    let _taken = TcpListener::bind(("127.0.0.1", amqp)).unwrap();
    run(&mut command(&line)).assert_failure(1, "--amqp-port");
}

#[test]
fn chaos_kills_the_leader_and_finds_nothing_lost() {
    let (_turn, ports, home) = (Turn::take(), Ports::claim(), tempfile::tempdir().unwrap());
    let first = ports.get(0).to_string();
    let output = run(leveret(home.path()).args(["chaos", "--json", "--rate", "300", "--first-port", &first]));
    let report: Value = serde_json::from_str(&output.success()).unwrap();
    assert!(report["passed"] == true && report["lost"] == 0, "{report}");
    assert!(report["confirmed"].as_u64() > Some(0) && report["full_copies_seconds"].is_f64(), "{report}");
}

#[test]
fn chaos_finds_resends_queued_twice_unless_the_queue_deduplicates() {
    let (_turn, ports, home) = (Turn::take(), Ports::claim(), tempfile::tempdir().unwrap());
    let (first, plain) = (ports.get(0).to_string(), home.path().join("plain.chaos"));
    std::fs::write(&plain, "load resend=true\nfreeze bystander for 500ms\nwait 1s").unwrap();
    for (script, passes) in [("resend", true), (plain.to_str().unwrap(), false)] {
        let output = run(leveret(home.path()).args([
            "chaos",
            script,
            "--json",
            "--rate",
            "300",
            "--first-port",
            &first,
        ]));
        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        assert!(report["resent"].as_u64() > Some(0) && report["lost"] == 0, "{report}");
        assert!(report["passed"] == passes && (report["queued_twice"] == 0) == passes, "{report}");
    }
}

#[test]
fn perf_measures_a_mirrored_queue_and_leaves_none_behind() {
    let cluster = Cluster::start(3);
    let mut perf = leveret(cluster.folder.path());
    perf.args("perf mirrored-remote --json --warm-up 0 --rounds 1 --round-time 2 --window 50".split(' '));
    perf.args(cluster.nodes.iter().map(|node| format!("--url={}", node.url())));
    let output = run(perf.arg(format!("--management-url=http://{}", cluster["n1"].http))).success();
    let report: Value = serde_json::from_str(&output).unwrap();
    assert!(report["rate"].as_f64() > Some(0.0), "{report}");
    assert!(cluster["n2"].queues().unwrap().is_empty());
}
