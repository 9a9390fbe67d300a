//! The commands of the `leveret` binary.

mod chaos;
mod client;
mod endpoint;
mod interrupt;
pub mod layout;
pub mod local;
mod management;
mod perf;
mod processes;
mod server;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "leveret", version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run one node in the foreground
    Server(server::Options),
    /// Run a cluster on this machine, until Ctrl-C
    Local(local::Options),
    /// Load a new cluster, kill a queue's leader, and check every message
    Chaos(chaos::Options),
    /// Measure the throughput and latency of any AMQP 0-9-1 broker
    Perf(Box<perf::Options>),
}

pub fn main() -> ExitCode {
    let result = match Arguments::parse().command {
        Command::Server(options) => server::run(options),
        Command::Local(options) => local::run(options),
        Command::Chaos(options) => chaos::run(options),
        Command::Perf(options) => perf::run(*options),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
