//! The cluster under test: processes that the run starts, or a user's own nodes and commands.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use super::proxy::Network;
use super::script::{Action, Script};
use crate::cli::endpoint::Endpoint;
use crate::cli::layout::Layout;
use crate::cli::processes::Processes;

pub struct Nodes {
    pub names: Vec<String>,
    /// AMQP and HTTP.
    pub endpoints: Vec<(Endpoint, Endpoint)>,
    hands: Hands,
}

enum Hands {
    Local(Processes, Arc<Network>),
    Commands(BTreeMap<Action, String>),
}

impl Nodes {
    pub fn launch(script: &Script, layout: Layout) -> Result<Self> {
        let network = Arc::<Network>::default();
        let options = if script.partitions() { network.relay(&layout)? } else { Vec::new() };
        let endpoints = layout.nodes.iter().map(|node| (node.amqp.into(), node.http.into())).collect();
        Ok(Self {
            names: script.names.clone(),
            endpoints,
            hands: Hands::Local(Processes::launch_with(layout, options)?, network),
        })
    }

    pub fn existing(script: &Script) -> Self {
        Self {
            names: script.names.clone(),
            endpoints: script.endpoints.clone(),
            hands: Hands::Commands(script.commands.clone()),
        }
    }

    /// `peers` are the nodes that a partition cuts it off from.
    pub fn act(&mut self, action: Action, node: usize, peers: &[usize]) -> Result<()> {
        let (processes, network) = match &mut self.hands {
            Hands::Local(processes, network) => (processes, network),
            Hands::Commands(commands) => {
                let (name, peers) =
                    (&self.names[node], peers.iter().map(|peer| &*self.names[*peer]).collect::<Vec<_>>());
                let text =
                    commands.get(&action).with_context(|| format!("no command for {}", action.name()))?;
                // Names go in variables, so that they stay text.
                let mut command = Command::new("sh");
                command.args(["-c", text]).env("NODE", name).env("PEERS", peers.join(" "));
                let status = command.stdin(Stdio::null()).stdout(std::io::stderr()).status()?;
                ensure!(status.success(), "the {} command failed for {name}: {status}", action.name());
                return Ok(());
            }
        };
        match action {
            Action::Kill => processes.kill(node)?,
            Action::Stop => processes.stop(node)?,
            Action::Start => processes.start(node)?,
            Action::Freeze => processes.signal(node, Signal::STOP)?,
            Action::Thaw => processes.signal(node, Signal::CONT)?,
            Action::Partition => peers.iter().for_each(|peer| network.cut(node, *peer)),
            Action::Heal => network.heal(node),
            Action::Wipe => {
                processes.kill(node)?;
                std::fs::remove_dir_all(processes.layout.data_dir(node))?;
            }
        }
        Ok(())
    }

    /// Fails if a process of this run has exited by itself.
    pub fn check_alive(&mut self) -> Result<()> {
        match &mut self.hands {
            Hands::Local(processes, _) => processes.check_alive(),
            Hands::Commands(_) => Ok(()),
        }
    }
}
