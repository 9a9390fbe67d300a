//! `leveret perf`: a load generator that runs on one thread, to leave the machine to the broker.

mod clients;
mod load;
mod measure;
mod report;
mod tally;
mod topology;
mod workload;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Args, ValueEnum};
use leveret_proto::amqp::Value;
use serde::Serialize;

use self::report::Report;
use self::topology::Topology;
use self::workload::{Overrides, Placement, Shape, WORKLOADS};
use super::endpoint::Endpoint;
use super::interrupt;

#[derive(Args)]
pub struct Options {
    /// The workload to run, or to start from
    #[arg(default_value = "durable", value_parser = workload_names())]
    workload: String,
    /// A node, as amqp://user:password@host:port/vhost; repeat it for each node of a cluster
    #[arg(long = "url", value_name = "URL", default_value = "amqp://127.0.0.1:5672", value_parser = Endpoint::amqp)]
    urls: Vec<Endpoint>,
    /// The management API, through which mirrored workloads set their policy and check their mirrors
    #[arg(long, value_name = "URL", value_parser = Endpoint::http)]
    management_url: Option<Endpoint>,
    #[arg(long, value_enum, default_value = "classic")]
    queue_type: QueueType,
    /// A queue argument; a value that is not JSON is a string
    #[arg(long = "queue-argument", value_name = "KEY=VALUE", value_parser = queue_argument)]
    queue_arguments: Vec<(String, Value)>,
    /// Seconds before the first round
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    warm_up: Duration,
    /// Rounds to take the median of
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of a round
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    round_time: Duration,
    /// Fail when an awaited confirm or delivery has not come for this long
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    timeout: Duration,
    /// A node's process, whose anonymous memory is watched while a backlog fills (Linux); repeatable
    #[arg(long = "pid", value_name = "PID")]
    pids: Vec<u32>,
    /// Print the result as JSON, and no live rates
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum QueueType {
    Classic,
    Quorum,
}

fn workload_names() -> PossibleValuesParser {
    PossibleValuesParser::new(WORKLOADS.iter().map(|(name, help, _)| PossibleValue::new(name).help(help)))
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.parse()?;
    ensure!((0.0..=1e9).contains(&seconds), "expected 0 to 1,000,000,000 seconds");
    Ok(Duration::from_secs_f64(seconds))
}

fn queue_argument(text: &str) -> Result<(String, Value)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    let json = serde_json::from_str(value).unwrap_or_else(|_| value.into());
    Ok((key.to_owned(), Value::from_json(&json)?))
}

impl Options {
    fn shape(&self) -> Result<Shape> {
        let (.., named) =
            WORKLOADS.iter().find(|(name, ..)| *name == self.workload).context("unknown workload")?;
        let shape = self.overrides.apply(*named);
        ensure!(
            shape.size >= tally::STAMP_SIZE,
            "--size must be 16 or more: a body holds its time and number"
        );
        ensure!(shape.size <= 1 << 30, "--size must be 1 GiB or less");
        ensure!(
            shape.publishers > 0 && shape.consumers > 0 && shape.queues > 0 && shape.messages > 0,
            "--publishers, --consumers, --queues and --messages must be 1 or more"
        );
        ensure!(!self.round_time.is_zero(), "--round-time must be more than 0");
        ensure!(
            shape.placement != Placement::Remote || self.urls.len() >= 3,
            "remote placement needs a --url for each of three nodes"
        );
        Ok(shape)
    }
}

pub fn run(options: Options) -> Result<()> {
    let shape = options.shape()?;
    interrupt::catch()?;
    let topology = Topology::new(&options, shape);
    topology.set_policy()?;
    let figures = measure::run(&options, &topology);
    let removed = topology.remove();
    let report =
        Report { workload: &options.workload, queue_type: options.queue_type, shape, figures: figures? };
    match options.json {
        true => println!("{}", serde_json::to_string(&report)?),
        false => print!("{report}"),
    }
    removed.context("cannot delete the queues")
}
