//! Reads a chaos script. Pure. Composite steps are spelt out here, so that a run is a plain list of steps.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use leveret_cluster::metadata::state::settings::check_policy;
use leveret_proto::amqp::Table;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::cli::endpoint::Endpoint;

const MAX_NODES: usize = 9;
const MAX_RANDOM_FAULTS: u32 = 100_000;
const WORDS: [&str; 18] = [
    "nodes",
    "node",
    "command",
    "policy",
    "load",
    "at",
    "wait",
    "kill",
    "stop",
    "start",
    "freeze",
    "thaw",
    "partition",
    "heal",
    "wipe",
    "await-copies",
    "rolling-restart",
    "random",
];

pub struct Script {
    pub names: Vec<String>,
    /// The AMQP and HTTP addresses of a user's own nodes. Empty if the run starts a cluster.
    pub endpoints: Vec<(Endpoint, Endpoint)>,
    pub commands: BTreeMap<Action, String>,
    pub policy: Value,
    pub load: Load,
    /// Each with its line.
    pub steps: Vec<(usize, Step)>,
}

#[derive(Clone, Copy)]
pub struct Load {
    /// Messages a second through each node.
    pub rate: u32,
    pub size: usize,
    /// The consumer lags by this many messages, so that a fault finds some in the queue.
    pub backlog: u64,
    /// What is unconfirmed when a node is hit goes again through another, and has to be queued once.
    pub resend: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Wait(Duration),
    /// Counted from the first step.
    WaitUntil(Duration),
    Do(Action, Target),
    /// Partitions two nodes from each other only.
    Cut(Target, Target),
    AwaitCopies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Kill,
    Stop,
    Start,
    Freeze,
    Thaw,
    Partition,
    Heal,
    Wipe,
}

/// A role means whichever node has it when the step runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Node(usize),
    Leader,
    Mirror,
    RaftLeader,
    /// Has no copy of the queue.
    Bystander,
    All,
}

impl Action {
    const ALL: [Self; 8] = [
        Self::Kill,
        Self::Stop,
        Self::Start,
        Self::Freeze,
        Self::Thaw,
        Self::Partition,
        Self::Heal,
        Self::Wipe,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn named(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|action| action.name() == word)
    }

    /// `None` unless it is a fault.
    pub fn remedy(self) -> Option<Self> {
        match self {
            Self::Kill | Self::Stop | Self::Wipe => Some(Self::Start),
            Self::Freeze => Some(Self::Thaw),
            Self::Partition => Some(Self::Heal),
            Self::Start | Self::Thaw | Self::Heal => None,
        }
    }
}

fn duration(text: &str) -> Result<Duration> {
    let parsed = humantime::parse_duration(text).ok().filter(|time| time.as_secs() <= 7 * 24 * 3600);
    parsed.with_context(|| format!("'{text}' is not a time such as 500ms, 2s or 5m, of a week at most"))
}

fn number<T: std::str::FromStr + PartialOrd + fmt::Display>(text: &str, min: T, max: T) -> Result<T> {
    let parsed = text.parse().ok().filter(|number| min <= *number && *number <= max);
    parsed.with_context(|| format!("'{text}' is not a whole number from {min} to {max}"))
}

impl Script {
    pub fn parse(text: &str) -> Result<Self> {
        let mut script = Self {
            names: Self::numbered(3),
            endpoints: Vec::new(),
            commands: BTreeMap::new(),
            policy: json!({"ha-mode": "exactly", "ha-params": 2, "ha-sync-mode": "automatic"}),
            load: Load { rate: 2000, size: 256, backlog: 1000, resend: false },
            steps: Vec::new(),
        };
        for (line, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            script.read_line(line, text.trim()).with_context(|| format!("line {line}"))?;
        }
        ensure!(!script.steps.is_empty(), "the script has no steps");
        for (line, step) in &script.steps {
            script.check_commands(*step).with_context(|| format!("line {line}"))?;
        }
        Ok(script)
    }

    fn numbered(count: usize) -> Vec<String> {
        (1..=count).map(|number| format!("n{number}")).collect()
    }

    pub fn partitions(&self) -> bool {
        self.steps.iter().any(|(_, step)| matches!(step, Step::Cut(..) | Step::Do(Action::Partition, _)))
    }

    fn read_line(&mut self, line: usize, text: &str) -> Result<()> {
        ensure!(!text.contains('\r'), "it ends with CR alone; save the file with LF or CRLF");
        let words: Vec<_> = text.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
        let after = |word: &str| text.split_once(word).map_or("", |(_, rest)| rest.trim());
        let is_setting = matches!(words.first(), Some(&("nodes" | "node" | "command" | "policy" | "load")));
        ensure!(!is_setting || self.steps.is_empty(), "'{}' has to come before the first step", words[0]);
        match words[..] {
            [] => {}
            ["nodes", count] if self.endpoints.is_empty() => {
                self.names = Self::numbered(number(count, 1, MAX_NODES)?)
            }
            ["node", name, amqp, http] => {
                self.names.truncate(self.endpoints.len());
                ensure!(self.target(name).is_err(), "the name '{name}' is taken");
                self.names.push(name.to_owned());
                self.endpoints.push((Endpoint::amqp(amqp)?, Endpoint::http(http)?));
            }
            ["command", action, _, ..] => {
                let known = Action::named(action).with_context(|| format!("no step is called '{action}'"))?;
                self.commands.insert(known, after(action).to_owned());
            }
            ["policy", _, ..] => {
                let mut values = serde_json::Deserializer::from_str(after("policy")).into_iter();
                self.policy = values.next().context("expected JSON")?.context("the policy is not JSON")?;
                let rest = after("policy")[values.byte_offset()..].trim();
                ensure!(rest.is_empty() || rest.starts_with('#'), "unexpected '{rest}' after the policy");
                check_policy(&Table::from_json(&self.policy)?).map_err(anyhow::Error::msg)?;
            }
            ["load", ref settings @ ..] => settings.iter().try_for_each(|setting| self.load.set(setting))?,
            ref words => {
                let steps = self.read_steps(words)?;
                self.steps.extend(steps.into_iter().map(|step| (line, step)));
            }
        }
        Ok(())
    }

    fn read_steps(&self, words: &[&str]) -> Result<Vec<Step>> {
        let action = Action::named(words[0]);
        Ok(match (words, action) {
            (["at", time, step @ ..], _) if step.first().is_some_and(|word| *word != "at") => {
                [vec![Step::WaitUntil(duration(time)?)], self.read_steps(step)?].concat()
            }
            (["wait", time], _) => vec![Step::Wait(duration(time)?)],
            (["await-copies"], _) => vec![Step::AwaitCopies],
            (["rolling-restart"], _) => {
                let restart =
                    |node| lasting(Step::Do(Action::Stop, Target::Node(node)), Action::Start, Duration::ZERO);
                (0..self.names.len())
                    .flat_map(|node| [&restart(node)[..], &[Step::AwaitCopies]].concat())
                    .collect()
            }
            (["random", count, "seed", seed], _) => {
                self.random(number(count, 1, MAX_RANDOM_FAULTS)?, number(seed, 0, u64::MAX)?)?
            }
            ([_], Some(action)) if action.remedy().is_none() => vec![Step::Do(action, Target::All)],
            ([_, target], Some(action)) => vec![Step::Do(action, self.target(target)?)],
            ([_, one, "from", other], Some(Action::Partition)) => {
                vec![Step::Cut(self.target(one)?, self.target(other)?)]
            }
            ([fault @ .., "for", time], Some(action))
                if action.remedy().is_some() && !fault.contains(&"for") =>
            {
                lasting(self.read_steps(fault)?[0], action.remedy().unwrap_or(action), duration(time)?)
                    .to_vec()
            }
            _ if WORDS.contains(&words[0]) => bail!("expected {}", usage(words[0])),
            _ => {
                let nearest = WORDS.iter().min_by_key(|known| strsim::damerau_levenshtein(known, words[0]));
                bail!(
                    "unknown word '{}'; the nearest is '{}'",
                    words[0].escape_debug(),
                    nearest.unwrap_or(&"")
                )
            }
        })
    }

    fn target(&self, word: &str) -> Result<Target> {
        Ok(match word {
            "leader" => Target::Leader,
            "mirror" => Target::Mirror,
            "raft-leader" => Target::RaftLeader,
            "bystander" => Target::Bystander,
            "all" => Target::All,
            _ => Target::Node(self.names.iter().position(|name| name == word).with_context(|| {
                format!(
                    "'{word}' is not one of {}, leader, mirror, raft-leader, bystander or all",
                    self.names.join(", ")
                )
            })?),
        })
    }

    /// One fault at a time, each undone and recovered from before the next.
    fn random(&self, count: u32, seed: u64) -> Result<Vec<Step>> {
        let mut random = StdRng::seed_from_u64(seed);
        let faults =
            [Action::Kill, Action::Kill, Action::Stop, Action::Freeze, Action::Partition, Action::Wipe];
        let usable = |action: &Action| self.check_commands(Step::Do(*action, Target::All)).is_ok();
        let faults: Vec<_> = faults.into_iter().filter(usable).collect();
        let mut steps = Vec::new();
        for _ in 0..count {
            let action = *faults.choose(&mut random).context("the script has no command for any fault")?;
            let any = Target::Node(random.random_range(0..self.names.len()));
            let target = if random.random() { Target::Leader } else { any };
            let (length, rest) = (random.random_range(0..2000), random.random_range(0..300));
            steps.extend(lasting(
                Step::Do(action, target),
                action.remedy().unwrap_or(action),
                Duration::from_millis(length),
            ));
            steps.extend([Step::AwaitCopies, Step::Wait(Duration::from_millis(rest))]);
        }
        Ok(steps)
    }

    fn check_commands(&self, step: Step) -> Result<()> {
        let action = match step {
            _ if self.endpoints.is_empty() => return Ok(()),
            Step::Do(action, _) => action,
            Step::Cut(..) => Action::Partition,
            _ => return Ok(()),
        };
        match std::iter::once(action)
            .chain(action.remedy())
            .find(|needed| !self.commands.contains_key(needed))
        {
            Some(lacking) => {
                bail!("on a cluster of your own this needs a line 'command {} ...'", lacking.name())
            }
            None => Ok(()),
        }
    }
}

/// With every composite step spelt out.
impl fmt::Display for Script {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Load { rate, size, backlog, resend } = self.load;
        writeln!(
            out,
            "nodes {}\npolicy {}\nload rate={rate} size={size} backlog={backlog} resend={resend}",
            self.names.join(" "),
            self.policy
        )?;
        let name = |target: &Target| match target {
            Target::Node(index) => self.names[*index].clone(),
            Target::RaftLeader => "raft-leader".into(),
            role => format!("{role:?}").to_lowercase(),
        };
        self.steps.iter().try_for_each(|(_, step)| match step {
            Step::Wait(time) => writeln!(out, "wait {time:?}"),
            Step::WaitUntil(time) => writeln!(out, "wait until {time:?}"),
            Step::Do(action, target) => writeln!(out, "{} {}", action.name(), name(target)),
            Step::Cut(one, other) => writeln!(out, "partition {} from {}", name(one), name(other)),
            Step::AwaitCopies => writeln!(out, "await-copies"),
        })
    }
}

fn lasting(fault: Step, remedy: Action, time: Duration) -> [Step; 3] {
    [fault, Step::Wait(time), Step::Do(remedy, Target::All)]
}

fn usage(word: &str) -> String {
    let rest = match word {
        "nodes" => "COUNT, and no 'node' lines beside it",
        "node" => "NAME AMQP-URL HTTP-URL",
        "command" => "STEP SHELL-COMMAND",
        "policy" => "JSON",
        "at" => "TIME STEP",
        "wait" => "TIME",
        "random" => "COUNT seed NUMBER",
        "partition" => "NODE [from NODE] [for TIME]",
        "start" | "thaw" | "heal" => "[NODE]",
        "await-copies" | "rolling-restart" => "alone",
        _ => "NODE [for TIME]",
    };
    format!("{word} {rest}")
}

impl Load {
    fn set(&mut self, setting: &str) -> Result<()> {
        match setting.split_once('=') {
            Some(("rate", rate)) => self.rate = number(rate, 1, 1_000_000)?,
            Some(("size", size)) => self.size = number(size, 8, 1 << 16)?,
            Some(("backlog", backlog)) => self.backlog = number(backlog, 0, 100_000_000)?,
            Some(("resend", on @ ("true" | "false"))) => self.resend = on == "true",
            _ => bail!("expected rate=N, size=N, backlog=N or resend=true, not '{setting}'"),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
