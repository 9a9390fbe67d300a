//! The commands of the `leveret` binary.

mod chaos;
mod client;
mod ctl;
mod endpoint;
mod interrupt;
pub mod layout;
pub mod local;
mod management;
mod manual;
mod migrate;
mod perf;
mod processes;
mod server;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

pub use chaos::script::Script;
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
    /// Manage a cluster, with the verbs of rabbitmqctl
    #[command(disable_help_flag = true)]
    Ctl,
    /// Load a new cluster, kill a queue's leader, and check every message
    Chaos(chaos::Options),
    /// Measure the throughput and latency of any AMQP 0-9-1 broker
    Perf(Box<perf::Options>),
    /// Take over a running RabbitMQ's definitions and messages
    Migrate(migrate::Options),
    /// Print the man page
    Manual,
}

pub fn main() -> ExitCode {
    // `ctl` reads its own arguments, since its exit codes are RabbitMQ's.
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let is_run_as = |name: &&str| arguments.first().is_some_and(|program| Path::new(program).ends_with(name));
    match (ctl::PROGRAMS.into_iter().find(is_run_as), arguments.as_slice()) {
        (Some(program), [_, rest @ ..]) => return ctl::main(program, rest),
        (_, [_, command, rest @ ..]) if command == "ctl" => return ctl::main("leveret ctl", rest),
        _ => {}
    }
    let result = match Arguments::parse_from(arguments).command {
        Command::Ctl => return ctl::main("leveret ctl", &[]),
        Command::Server(options) => server::run(options),
        Command::Local(options) => local::run(options),
        Command::Chaos(options) => chaos::run(options),
        Command::Manual => manual::run(),
        Command::Migrate(options) => migrate::run(options),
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
