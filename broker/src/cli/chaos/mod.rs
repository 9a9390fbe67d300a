//! `leveret chaos`: runs faults against a loaded cluster of real processes, and checks every message.

mod director;
mod ledger;
mod report;
mod script;
mod traffic;

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use clap::Args;

use super::interrupt;
use super::layout::Layout;
use super::processes::Processes;

const NODES: u16 = 3;
const QUEUE: &str = "chaos";

#[derive(Args)]
pub struct Options {
    /// Messages a second through each node
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    rate: u32,
    /// Use nine ports from this one up [default: any that are free]
    #[arg(long, value_name = "PORT")]
    first_port: Option<u16>,
    /// Print only the result, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: Options) -> Result<()> {
    interrupt::catch()?;
    let folder = tempfile::Builder::new().prefix("leveret-chaos-").tempdir()?;
    run_in(folder.path(), &options).map_err(|error| match interrupt::requested() {
        true => anyhow!("interrupted"),
        false => anyhow!("{error:#}\nThe nodes' logs and data are kept in {}", folder.keep().display()),
    })
}

fn run_in(folder: &Path, options: &Options) -> Result<()> {
    let layout = match options.first_port {
        Some(first) => Layout::from_port(folder.into(), NODES, first)?,
        None => Layout::on_free_ports(folder, NODES)?,
    };
    let mut processes = Processes::launch(layout)?;
    let report = director::perform(options, &mut processes, script::KILL_LEADER)?;
    match options.json {
        true => println!("{}", serde_json::to_string(&report)?),
        false => print!("\n{report}"),
    }
    ensure!(report.passed, "a promise was broken");
    Ok(())
}
