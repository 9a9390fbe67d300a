//! `leveret chaos`: runs faults against a loaded cluster of real processes, and checks every message.

mod director;
mod ledger;
mod nodes;
mod page;
mod proxy;
mod report;
pub mod script;
mod traffic;
mod view;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;

use self::{nodes::Nodes, script::Script};
use super::interrupt;
use super::layout::Layout;

macro_rules! scripts {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../scripts/", $name, ".chaos")))),*]
    };
}

const SCRIPTS: [(&str, &str); 8] = scripts!(
    "kill-leader",
    "freeze",
    "partition",
    "rolling-restart",
    "lose-everything",
    "deep-queue",
    "resend",
    "random"
);

#[derive(Args)]
pub struct Options {
    /// A script's file, or one of kill-leader, freeze, partition, rolling-restart, lose-everything, deep-queue, resend, random
    #[arg(default_value = SCRIPTS[0].0)]
    script: String,
    /// Messages a second through each node, instead of the script's
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    rate: Option<u32>,
    /// Use three ports for each node, from this one up [default: any that are free]
    #[arg(long, value_name = "PORT")]
    first_port: Option<u16>,
    /// Print the script as it is understood, and run nothing
    #[arg(long)]
    check: bool,
    /// Print only the verdict, as JSON
    #[arg(long)]
    json: bool,
    /// Also write the verdict as a page, with a timeline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    let name = &options.script;
    let text = match SCRIPTS.iter().find(|(known, _)| known == name) {
        Some((_, text)) => (*text).to_owned(),
        None => std::fs::read_to_string(name).with_context(|| format!("cannot read the script {name}"))?,
    };
    let mut script = Script::parse(&text).with_context(|| name.clone())?;
    script.load.rate = options.rate.unwrap_or(script.load.rate);
    if options.check {
        print!("{script}");
        return Ok(());
    }
    interrupt::catch()?;
    if !script.endpoints.is_empty() {
        return judge(&options, &script, Nodes::existing(&script));
    }
    let (folder, count) =
        (tempfile::Builder::new().prefix("leveret-chaos-").tempdir()?, script.names.len() as u16);
    let layout = match options.first_port {
        Some(first) => Layout::from_port(folder.path().into(), count, first)?,
        None => Layout::on_free_ports(folder.path(), count)?,
    };
    Nodes::launch(&script, layout).and_then(|nodes| judge(&options, &script, nodes)).map_err(|error| {
        match interrupt::requested() {
            true => anyhow!("interrupted"),
            false => anyhow!("{error:#}\nThe nodes' logs and data are kept in {}", folder.keep().display()),
        }
    })
}

fn judge(options: &Options, script: &Script, mut nodes: Nodes) -> Result<()> {
    let report = director::perform(script, &mut nodes, options.json)?;
    match options.json {
        true => println!("{}", serde_json::to_string(&report)?),
        false => print!("\n{report}"),
    }
    if let Some(path) = &options.html {
        std::fs::write(path, page::render(&options.script, &report))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(report.passed, "a promise was broken");
    Ok(())
}
