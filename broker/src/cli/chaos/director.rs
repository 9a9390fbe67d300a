//! Carries out a script's steps on a running cluster.

use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use leveret_cluster::metadata::state::settings::check_policy;
use leveret_cluster::placement::Copies;
use leveret_proto::amqp::Table;

use super::nodes::Nodes;
use super::report::Report;
use super::script::{Action, Script, Step, Target};
use super::traffic::{Notice, Traffic};
use super::view::{Fault, View};
use crate::cli::client::Connection;
use crate::cli::interrupt;

const PATIENCE: Duration = Duration::from_secs(120);
const FILL_PATIENCE: Duration = Duration::from_secs(3600);
/// Above any policy that a user's cluster is likely to have.
const POLICY_PRIORITY: i32 = 1_000_000;

struct Director<'a> {
    nodes: &'a mut Nodes,
    view: &'a View,
    notices: Sender<Notice>,
    quiet: bool,
    /// What would undo the faults on each node.
    remedies: Vec<Vec<Action>>,
    /// The nodes whose only fault is a cut to one other node.
    half_cut: Vec<bool>,
    /// The last that was seen of the queue's copies in sync.
    copies: Vec<usize>,
    first_step: Instant,
}

/// Loads the cluster, runs the script, undoes its faults and drains the queue, even after a step has failed.
pub fn perform(script: &Script, nodes: &mut Nodes, quiet: bool) -> Result<Report> {
    let (view, (notices, received), count) = (View::new(nodes), mpsc::channel(), nodes.names.len());
    let (remedies, half_cut) = (vec![Vec::new(); count], vec![false; count]);
    let mut director = Director {
        nodes,
        view: &view,
        notices,
        quiet,
        remedies,
        half_cut,
        copies: Vec::new(),
        first_step: view.start,
    };
    let report = director.prepare(script).and_then(|()| {
        std::thread::scope(|scope| {
            scope.spawn(|| view.watch_copies());
            let clients = scope.spawn(|| Traffic::new(&view, script.load).run(received));
            let outcome = director.run(script);
            let restored = director.restore();
            director.say("draining the queue");
            drop(director.notices.send(Notice::Drain));
            let ledger = clients.join();
            view.status().over = true;
            let ledger = ledger.map_err(|_| anyhow!("the clients' thread panicked"))??;
            let outcome = outcome.and(restored).and_then(|()| director.nodes.check_alive());
            Ok(Report::new(&ledger, view.status().faults.clone(), outcome.err()))
        })
    });
    for kind in ["queues", "policies"] {
        drop(
            view.any_management()
                .and_then(|management| management.delete(&[kind, view.vhost(), &view.queue])),
        );
    }
    report
}

impl Director<'_> {
    fn prepare(&mut self, script: &Script) -> Result<()> {
        let View { queue, names, .. } = self.view;
        self.view.management(0).set_policy(
            self.view.vhost(),
            queue,
            &format!("^{queue}$"),
            POLICY_PRIORITY,
            &script.policy,
        )?;
        let mut connection = Connection::open(&self.view.endpoints[0].0)?;
        connection.declare_queue(queue, Table::new())?;
        connection.close()?;
        let copies = match check_policy(&Table::from_json(&script.policy)?).map_err(anyhow::Error::msg)? {
            None => 1,
            Some(Copies::Exactly(count)) => count,
            Some(Copies::All) => names.len(),
            Some(Copies::Nodes(named)) => named.len(),
        };
        self.view.status().full_copies = copies.min(names.len());
        self.await_copies()
    }

    fn run(&mut self, script: &Script) -> Result<()> {
        self.reconnect()?;
        self.say("publishing through every node");
        self.wait_for("the backlog to fill", FILL_PATIENCE, |view| {
            view.status().filled.then_some(()).context("it has not")
        })?;
        self.first_step = Instant::now();
        script
            .steps
            .iter()
            .try_for_each(|(line, step)| self.step(*step).with_context(|| format!("line {line}")))
    }

    /// Tries every remedy, since a user's cluster must not be left broken.
    fn restore(&mut self) -> Result<()> {
        let outcomes =
            [Action::Heal, Action::Thaw, Action::Start].map(|remedy| self.undo(remedy, Target::All));
        outcomes.into_iter().collect::<Result<()>>()?;
        self.reconnect()?;
        self.await_copies()
    }

    fn step(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Wait(time) => self.sleep_until(Instant::now() + time),
            Step::WaitUntil(time) => self.sleep_until(self.first_step + time),
            Step::AwaitCopies => self.await_copies(),
            Step::Cut(one, other) => {
                let (victims, peers) = (self.resolve(one)?, self.resolve(other)?);
                ensure!(
                    !victims.iter().any(|node| peers.contains(node)),
                    "a node cannot be cut off from itself"
                );
                self.strike(Action::Partition, one, &victims, Some(&peers))
            }
            Step::Do(action, target) if action.remedy().is_some() => {
                let victims = self.resolve(target)?;
                self.strike(action, target, &victims, None)
            }
            Step::Do(remedy, target) => {
                self.undo(remedy, target)?;
                self.reconnect()
            }
        }
    }

    fn strike(
        &mut self,
        action: Action,
        target: Target,
        victims: &[usize],
        peers: Option<&[usize]>,
    ) -> Result<()> {
        let everyone: Vec<_> = (0..self.remedies.len()).collect();
        self.copies = self.view.copies().unwrap_or_else(|_| self.copies.clone());
        let hit = [victims, peers.unwrap_or_default()].concat();
        for &node in &hit {
            self.half_cut[node] = peers.is_some() && (self.half_cut[node] || self.remedies[node].is_empty());
            self.remedies[node].extend(action.remedy());
        }
        self.update_soundness();
        let excused = if self.can_serve() { &hit } else { &everyone };
        let at = self.view.start.elapsed();
        for &node in excused {
            self.view.status().serving[node] = false;
            self.notify(Notice::Hit { node, at })?;
        }
        let mut what = format!("{} {}", action.name(), self.names(victims));
        what += &peers.map(|peers| format!(" from {}", self.names(peers))).unwrap_or_default();
        what += match target {
            Target::Leader => " (the leader)",
            Target::Mirror => " (a mirror)",
            Target::RaftLeader => " (the Raft leader)",
            Target::Bystander => " (a bystander)",
            Target::Node(_) | Target::All => "",
        };
        self.say(&what);
        let at_seconds = at.as_secs_f64();
        for &node in victims {
            let others: Vec<_> = everyone.iter().copied().filter(|other| *other != node).collect();
            self.nodes.act(action, node, peers.unwrap_or(&others))?;
        }
        self.view.status().faults.push(Fault {
            at_seconds,
            what,
            pause_seconds: None,
            full_copies_seconds: None,
        });
        Ok(())
    }

    fn undo(&mut self, remedy: Action, target: Target) -> Result<()> {
        let mut nodes = self.resolve(target)?;
        nodes.retain(|node| self.remedies[*node].contains(&remedy));
        for &node in &nodes {
            self.nodes.act(remedy, node, &[])?;
            self.remedies[node].retain(|needed| *needed != remedy);
        }
        if !nodes.is_empty() {
            self.update_soundness();
            self.say(&format!("{} {}", remedy.name(), self.names(&nodes)));
        }
        Ok(())
    }

    fn update_soundness(&self) {
        let sound = self
            .remedies
            .iter()
            .zip(&self.half_cut)
            .map(|(remedies, half_cut)| remedies.is_empty() || *half_cut);
        self.view.status().sound = sound.collect();
    }

    /// Without a majority or a whole copy, no client can expect anything.
    fn can_serve(&self) -> bool {
        let sound = &self.view.status().sound;
        2 * sound.iter().filter(|sound| **sound).count() > sound.len()
            && self.copies.iter().any(|node| sound[*node])
    }

    /// Gives each node that is well again a new publisher.
    fn reconnect(&mut self) -> Result<()> {
        for node in 0..self.remedies.len() {
            if self.remedies[node].is_empty() && !self.view.status().serving[node] && self.can_serve() {
                let connection =
                    self.wait_for(&format!("{} to serve", self.view.names[node]), PATIENCE, |view| {
                        let mut connection = Connection::open(&view.endpoints[node].0)?;
                        connection.enable_confirms()?;
                        // A change, so that a node which has yet to notice its own fault fails here.
                        connection.declare_and_delete_queue(&format!("{}-probe", view.queue))?;
                        Ok(connection)
                    })?;
                self.notify(Notice::Publisher { node, connection })?;
                self.view.status().serving[node] = true;
            }
        }
        Ok(())
    }

    fn resolve(&mut self, target: Target) -> Result<Vec<usize>> {
        let count = self.remedies.len();
        let node = match target {
            Target::All => return Ok((0..count).collect()),
            Target::Node(node) => node,
            _ => self.wait_for("a node in that role", Duration::from_secs(20), |view| match target {
                Target::RaftLeader => {
                    let leader = view.index_of(&view.any_management()?.metadata_leader()?)?;
                    view.status().sound[leader].then_some(leader).context("the Raft leader is out")
                }
                Target::Leader => Ok(view.whole_copies(1)?[0]),
                Target::Mirror => Ok(view.whole_copies(2)?[1]),
                _ => {
                    let (copies, status) = (view.whole_copies(1)?, view.status());
                    (0..count)
                        .find(|node| status.sound[*node] && !copies.contains(node))
                        .context("every node has a copy")
                }
            })?,
        };
        Ok(vec![node])
    }

    /// With nodes out, as many as the others can hold.
    fn await_copies(&mut self) -> Result<()> {
        let (full, sound, faults) = {
            let status = self.view.status();
            (status.full_copies, status.sound.iter().filter(|sound| **sound).count(), status.faults.len())
        };
        self.copies =
            self.wait_for("the queue's copies", PATIENCE, |view| view.whole_copies(full.min(sound)))?;
        if self.copies.len() >= full {
            self.view.note_recovery(faults);
        }
        self.say(&format!(
            "{} leads; in sync: {}",
            self.view.names[self.copies[0]],
            self.names(&self.copies)
        ));
        Ok(())
    }

    fn wait_for<T>(
        &mut self,
        what: &str,
        limit: Duration,
        attempt: impl Fn(&View) -> Result<T>,
    ) -> Result<T> {
        interrupt::wait_for(what, limit, || self.nodes.check_alive().map(|()| attempt(self.view)))
    }

    fn sleep_until(&mut self, end: Instant) -> Result<()> {
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            interrupt::check()?;
            self.nodes.check_alive()?;
            std::thread::sleep(left.min(Duration::from_millis(10)));
        }
        Ok(())
    }

    fn notify(&self, notice: Notice) -> Result<()> {
        self.notices.send(notice).map_err(|_| anyhow!("the clients have stopped"))
    }

    fn names(&self, nodes: &[usize]) -> String {
        nodes.iter().map(|node| &*self.view.names[*node]).collect::<Vec<_>>().join(", ")
    }

    fn say(&self, event: &str) {
        if !self.quiet {
            println!("{:7.2} s  {event}", self.view.start.elapsed().as_secs_f64());
        }
    }
}
