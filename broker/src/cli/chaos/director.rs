//! Carries out a script's steps on a running cluster.

use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use leveret_proto::amqp::Table;

use super::report::Report;
use super::script::{Role, Step};
use super::traffic::{Notice, Traffic};
use super::{Options, QUEUE};
use crate::cli::client::Connection;
use crate::cli::interrupt;
use crate::cli::processes::Processes;

const COPIES_LIMIT: Duration = Duration::from_secs(30);

struct Director<'a> {
    processes: &'a mut Processes,
    notices: Sender<Notice>,
    quiet: bool,
    start: Instant,
    /// When the fault struck that the queue has not yet recovered from.
    degraded_since: Option<Instant>,
    longest_recovery: Option<Duration>,
}

/// Loads the cluster, runs the script, and drains the queue, even after a step has failed.
pub fn perform(options: &Options, processes: &mut Processes, script: &[Step]) -> Result<Report> {
    let (notices, received) = mpsc::channel();
    let (quiet, start) = (options.json, Instant::now());
    let mut director =
        Director { processes, notices, quiet, start, degraded_since: None, longest_recovery: None };
    let traffic = director.prepare(options.rate)?;
    let clients = std::thread::spawn(move || traffic.run(received));

    let outcome = script.iter().try_for_each(|&step| director.step(step));
    director.say("draining the queue");
    drop(director.notices);
    let totals = clients.join().map_err(|_| anyhow!("the clients' thread panicked"))??;
    let outcome = outcome.and_then(|()| director.processes.check_alive());
    Ok(Report::new(totals, director.longest_recovery, outcome.err()))
}

impl Director<'_> {
    fn prepare(&mut self, rate: u32) -> Result<Traffic> {
        self.processes.management(0).keep_two_copies("/", "chaos", &format!("^{QUEUE}$"))?;
        let mut connection = self.connect(0)?;
        connection.declare_queue(QUEUE, Table::new())?;
        connection.close()?;
        let consumer = (self.await_copies()? + 1) % self.nodes().len();
        self.nodes().try_for_each(|node| self.publish_through(node))?;
        self.say(&format!("publishing through every node, consuming through {}", self.name(consumer)));
        Traffic::new(self.connect(consumer)?, rate)
    }

    fn step(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Wait(time) => {
                let start = Instant::now();
                while start.elapsed() < time {
                    interrupt::check()?;
                    self.processes.check_alive()?;
                    std::thread::sleep(Duration::from_millis(10));
                }
            }
            Step::Kill(Role::Leader) => {
                let node = self.find_copies()?.0;
                self.notify(Notice::Hit { node })?;
                self.degraded_since.get_or_insert_with(Instant::now);
                self.processes.kill(node)?;
                self.say(&format!("killed {}, the leader", self.name(node)));
            }
            Step::AwaitCopies => drop(self.await_copies()?),
            Step::Restart => {
                let stopped: Vec<_> =
                    self.nodes().filter(|&node| self.processes.pid(node).is_none()).collect();
                stopped.iter().try_for_each(|&node| self.processes.start(node))?;
                for node in stopped {
                    self.processes.await_ready(node)?;
                    self.publish_through(node)?;
                    self.say(&format!("{} is back, and takes publishes", self.name(node)));
                }
            }
        }
        Ok(())
    }

    /// Gives the leader.
    fn await_copies(&mut self) -> Result<usize> {
        let (leader, mirror) = interrupt::wait_for("two whole copies", COPIES_LIMIT, || {
            self.processes.check_alive().map(|()| self.find_copies())
        })?;
        self.longest_recovery =
            self.longest_recovery.max(self.degraded_since.take().map(|since| since.elapsed()));
        self.say(&format!("{} leads, and {} is a synchronised mirror", self.name(leader), self.name(mirror)));
        Ok(leader)
    }

    /// The leader and a synchronised mirror, if both are running.
    fn find_copies(&self) -> Result<(usize, usize)> {
        let is_running = |node: &usize| self.processes.pid(*node).is_some();
        let asked = self.nodes().find(is_running).context("no node is running")?;
        let copies = self.processes.management(asked).mirrored_copies("/", QUEUE)?;
        let running = |name: &String| self.processes.layout.index_of(name).ok().filter(is_running);
        let found = running(&copies.leader).zip(copies.mirrors.iter().find_map(running));
        let (leader, mirror) = found.with_context(|| format!("a copy is on a stopped node: {copies:?}"))?;
        ensure!(leader != mirror, "{} is listed as its own mirror", copies.leader);
        Ok((leader, mirror))
    }

    fn publish_through(&self, node: usize) -> Result<()> {
        let mut connection = self.connect(node)?;
        connection.enable_confirms()?;
        self.notify(Notice::Publisher { node, connection })
    }

    fn connect(&self, node: usize) -> Result<Connection> {
        Connection::open(&self.processes.layout.nodes[node].amqp.into())
    }

    fn notify(&self, notice: Notice) -> Result<()> {
        self.notices.send(notice).map_err(|_| anyhow!("the clients have stopped"))
    }

    fn nodes(&self) -> std::ops::Range<usize> {
        0..self.processes.layout.nodes.len()
    }

    fn name(&self, node: usize) -> &str {
        &self.processes.layout.nodes[node].name
    }

    fn say(&self, event: &str) {
        if !self.quiet {
            println!("{:6.2} s  {event}", self.start.elapsed().as_secs_f64());
        }
    }
}
