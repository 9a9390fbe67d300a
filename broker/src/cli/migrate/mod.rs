//! `leveret migrate`: takes over a running RabbitMQ's definitions and messages.

mod brokers;
mod courier;
mod passes;
mod survey;

use std::io::{IsTerminal, Write};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use leveret_cluster::metadata::state::Pattern;

use self::brokers::{Source, Target};
use self::survey::{Scope, Survey};
use super::ctl::{escaped, printable};
use super::interrupt;

/// The URLs are parsed later, since clap's errors would show their passwords.
#[derive(Args)]
pub struct Options {
    /// RabbitMQ's management API, with an administrator's login: http://user:password@host:15672
    #[arg(long, value_name = "URL", env = "LEVERET_MIGRATE_FROM", hide_env_values = true)]
    from: String,
    /// A Leveret node's management API, with an administrator's login
    #[arg(long, value_name = "URL", env = "LEVERET_URL", hide_env_values = true)]
    to: String,
    /// RabbitMQ's AMQP listener [default: the host and login of --from, and the port that RabbitMQ reports]
    #[arg(long, value_name = "URL", env = "LEVERET_MIGRATE_FROM_AMQP", hide_env_values = true)]
    from_amqp: Option<String>,
    /// Only this vhost; repeatable
    #[arg(short = 'p', long = "vhost", value_name = "NAME")]
    vhosts: Vec<String>,
    /// Move messages only from the queues whose names match
    #[arg(long, value_name = "PATTERN", default_value = "", hide_default_value = true, value_parser = Pattern::new)]
    queues: Pattern,
    /// Report, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Move no messages
    #[arg(long, conflicts_with_all = ["messages_only", "follow"])]
    definitions_only: bool,
    /// Copy no definitions, which keeps later changes to Leveret's users and policies
    #[arg(long)]
    messages_only: bool,
    /// Go on moving what arrives, until Ctrl-C
    #[arg(long)]
    follow: bool,
    /// Do not ask before starting, even on a terminal
    #[arg(short, long)]
    yes: bool,
    #[arg(hide = true)]
    stray: Vec<String>,
}

/// Names come from clients, and must not forge lines or drive a terminal. A closed output stops nothing.
fn say(text: impl AsRef<str>) {
    _ = writeln!(std::io::stdout(), "{}", printable(&escaped(text.as_ref())));
}

fn ask() -> Result<()> {
    say("Go on? [y/N]");
    let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was changed");
    Ok(())
}

pub fn run(options: Options) -> Result<()> {
    migrate(options).map_err(|error| anyhow!(printable(&format!("{error:#}"))))
}

fn migrate(options: Options) -> Result<()> {
    ensure!(options.stray.is_empty(), "give the URLs as --from URL and --to URL");
    let source = Source::reach(&options.from, options.from_amqp.as_deref()).context("--from")?;
    let target = Target::reach(&options.to).context("--to")?;
    ensure!(source.api.address != target.api.address, "--from and --to are the same node");
    let scope = Scope {
        vhosts: options.vhosts,
        queues: options.queues,
        definitions: !options.messages_only,
        messages: !options.definitions_only,
    };
    say(format!("From {} at {}", source.api.product(), source.api.address));
    say(format!("To {} at {}", target.api.product(), target.api.address));
    let survey = Survey::take(&source, &target, &scope)?;
    survey.report(&source, &target, &scope)?;
    if options.dry_run {
        say("Dry run: nothing was changed.");
        return Ok(());
    }
    if !options.yes && std::io::stdin().is_terminal() {
        ask()?;
    }
    if scope.definitions {
        target.import(&survey.definitions)?;
        say("Copied the definitions.");
    }
    if !scope.messages {
        return Ok(());
    }
    interrupt::catch()?;
    passes::run(&source, &target, &scope, survey, options.follow)
}
