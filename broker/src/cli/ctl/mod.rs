//! `leveret ctl`: the verbs, output and exit codes of RabbitMQ's command line tools, over the management API.

mod backlog;
mod clients;
mod cluster;
mod copies;
mod definitions;
mod diagnostics;
mod failure;
mod help;
mod node;
mod options;
mod output;
mod parameters;
mod permissions;
mod plugins;
mod policies;
mod queues;
mod session;
mod status;
mod target;
mod topology;
mod users;
mod verbs;
mod vhosts;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches};

use self::failure::{Failure, Result};
use self::options::{Formatter, Options};
pub(super) use self::output::{escaped, printable};
use self::session::Session;
use self::verbs::{VERB_OPTIONS, Verb};

/// Run through a link with one of these names, the binary is that command. All have the same verbs.
pub const PROGRAMS: [&str; 5] =
    ["rabbitmqctl", "rabbitmq-diagnostics", "rabbitmq-queues", "rabbitmq-upgrade", PLUGINS_PROGRAM];
/// Its verbs are those that follow `plugins` in the others.
const PLUGINS_PROGRAM: &str = "rabbitmq-plugins";

pub fn main(program: &'static str, arguments: &[OsString]) -> ExitCode {
    match run(program, arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure { code, message }) => {
            eprintln!("{}", output::printable(message.trim_end()));
            ExitCode::from(code)
        }
    }
}

pub fn help_text() -> String {
    help::overview(Options::command().bin_name("leveret ctl"))
}

fn run(program: &'static str, arguments: &[OsString]) -> Result {
    let mut command = Options::command().bin_name(program).no_binary_name(true);
    let mut arguments = arguments.to_vec();
    if program == PLUGINS_PROGRAM {
        arguments.insert(0, "plugins".into());
    }
    if arguments.first().is_some_and(|first| first == "plugins") {
        command = command
            .mut_arg("if_empty", |flag| flag.short(None))
            .mut_arg("implicitly_enabled", |flag| flag.short('e'));
    }
    let matches = command.try_get_matches_from_mut(arguments)?;
    let mut options = Options::from_arg_matches(&matches)?;
    if matches.value_source("data_dir") == Some(ValueSource::CommandLine)
        && matches.value_source("url") == Some(ValueSource::EnvVariable)
    {
        options.url = None;
    }
    options.names_vhost = matches.value_source("vhost") == Some(ValueSource::CommandLine);
    let words: Vec<_> = options.words.iter().map(String::as_str).collect();
    match words.as_slice() {
        [] if !options.help => Err(Failure::new(failure::USAGE, help::overview(command))),
        [] | ["help"] => output::line(help::overview(command)),
        ["help", name, ..] => output::line(help::of(program, verbs::find(name)?)),
        [name, ..] if options.help => output::line(help::of(program, verbs::find(name)?)),
        [name, arguments @ ..] => {
            let verb = verbs::find(name)?;
            check(verb, arguments.len(), &matches)
                .map_err(|fault| Failure::usage(format_args!("{fault}\n\n{}", help::of(program, verb))))?;
            let session = Session::new(program, &options);
            (verb.run)(&session, arguments)?;
            session.finish()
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
