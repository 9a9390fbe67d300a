//! `leveret ctl`: the verbs, output and exit codes of `rabbitmqctl`, over the management API.

mod access;
mod failure;
mod output;
mod policies;
mod queues;
mod session;
mod status;
mod target;
mod verbs;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, ValueEnum};

use self::failure::{Failure, Result};
use self::session::Session;
use self::verbs::{VERB_OPTIONS, VERBS, Verb};

#[derive(Parser)]
#[command(about = "Manage a cluster, with the verbs of rabbitmqctl", args_override_self = true)]
struct Options {
    /// The verb and its arguments. Put -- before an argument that starts with a dash
    #[arg(value_name = "VERB")]
    words: Vec<String>,
    /// The virtual host
    #[arg(short = 'p', long, default_value = "/")]
    vhost: String,
    /// The node to ask, of those that `leveret local` runs
    #[arg(short, long)]
    node: Option<String>,
    /// A node's data folder, or that of a `leveret local`. No password is needed then
    #[arg(long, value_name = "DIR", env = "LEVERET_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// Any node's management API, as http://user:password@host:port
    #[arg(long, env = "LEVERET_URL", hide_env_values = true)]
    url: Option<String>,
    /// Print results only
    #[arg(short, long)]
    quiet: bool,
    /// Both --quiet and --no-table-headers
    #[arg(short, long)]
    silent: bool,
    /// Leave out the names of columns
    #[arg(long)]
    no_table_headers: bool,
    #[arg(long, value_enum, default_value = "table")]
    formatter: Formatter,
    /// How long to wait for an answer
    #[arg(short, long, value_name = "SECONDS", default_value_t = 60)]
    timeout: u32,
    /// What a policy applies to: all, exchanges, queues, classic_queues or quorum_queues
    #[arg(long, value_name = "KIND", default_value = "all")]
    apply_to: String,
    /// Of the policies that match, the one with the highest priority applies
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i64,
    /// Delete the queue only if it has no ready messages
    #[arg(short = 'e', long)]
    if_empty: bool,
    /// Delete the queue only if it has no consumers
    #[arg(short = 'u', long)]
    if_unused: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Formatter {
    Table,
    Json,
}

pub fn main(program: &'static str, arguments: &[OsString]) -> ExitCode {
    match run(program, arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure { code, message }) => {
            eprintln!("{}", message.trim_end());
            ExitCode::from(code)
        }
    }
}

fn run(program: &'static str, arguments: &[OsString]) -> Result {
    let verbs: String =
        VERBS.iter().map(|verb| format!("\n  {}\n      {}", verb.usage(), verb.help)).collect();
    let mut command =
        Options::command().bin_name(program).no_binary_name(true).after_help(format!("Verbs:{verbs}"));
    let matches = match command.try_get_matches_from_mut(arguments) {
        Err(help) if !help.use_stderr() => return output::line(help),
        matches => matches?,
    };
    let mut options = Options::from_arg_matches(&matches)?;
    if matches.value_source("data_dir") == Some(ValueSource::CommandLine)
        && matches.value_source("url") == Some(ValueSource::EnvVariable)
    {
        options.url = None;
    }
    let words: Vec<_> = options.words.iter().map(String::as_str).collect();
    match words.as_slice() {
        [] => Err(Failure::new(failure::USAGE, command.render_help())),
        ["help"] => output::line(command.render_help()),
        ["help", name, ..] => {
            let verb = verbs::find(name)?;
            output::line(format_args!("Usage: {program} {}\n\n{}", verb.usage(), verb.help))
        }
        [name, arguments @ ..] => {
            let verb = verbs::find(name)?;
            check(verb, arguments.len(), &matches).map_err(|fault| {
                Failure::usage(format_args!("{fault}\n\nUsage: {program} {}", verb.usage()))
            })?;
            (verb.run)(&Session { management: target::find(&options)?, options: &options }, arguments)
        }
    }
}

fn check(verb: &Verb, arguments: usize, matches: &ArgMatches) -> Result<(), String> {
    let is_given = |option| matches.value_source(option) == Some(ValueSource::CommandLine);
    match VERB_OPTIONS.iter().find(|(option, _)| is_given(option) && !verb.options.contains(option)) {
        Some((_, usage)) => Err(format!("{} does not take {usage}", verb.name)),
        None => verb.check_count(arguments),
    }
}
