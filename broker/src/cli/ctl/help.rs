//! Help and shell completions, from the table of verbs.

use clap::{Arg, Command, CommandFactory};
use clap_complete::Shell;

use super::failure::{Failure, Result};
use super::verbs::{VERB_OPTIONS, VERBS, Verb};
use super::{Options, PLUGINS_PROGRAM, PROGRAMS, Session, output};

fn is_general(option: &Arg) -> bool {
    VERB_OPTIONS.iter().all(|(id, _)| option.get_id() != id)
}

fn options_of(verb: &Verb) -> Vec<Arg> {
    let own = |option: &&Arg| verb.options.contains(&option.get_id().as_str());
    Options::command().get_arguments().filter(own).cloned().collect()
}

pub fn overview(command: Command) -> String {
    let (mut text, mut topic) = (String::new(), "");
    for verb in VERBS {
        if std::mem::replace(&mut topic, verb.topic) != verb.topic {
            text += &format!("\n{}{}:\n", topic[..1].to_uppercase(), &topic[1..]);
        }
        text += &format!("  {:<30} {}\n", verb.name, verb.help);
    }
    let command = command.mut_args(|option| if is_general(&option) { option } else { option.hide(true) });
    format!(
        "{}{text}\n`help VERB` shows a verb's arguments, its options and an example.",
        command.clone().render_help()
    )
}

pub fn of(program: &str, verb: &Verb) -> String {
    let call = |words: String| match program {
        PLUGINS_PROGRAM => format!("{program}{}", words.trim_start_matches(verb.name)),
        _ => format!("{program} {words}"),
    };
    let mut text = format!("Usage: {}\n\n{}\n", call(verb.usage()), verb.help);
    for (at, option) in options_of(verb).iter().enumerate() {
        let help = option.get_help().map(ToString::to_string).unwrap_or_default();
        let heading = if at == 0 { "\nOptions:\n" } else { "" };
        text += &format!("{heading}  --{:<22} {help}\n", option.get_long().unwrap_or_default());
    }
    format!("{text}\nExample:\n  {}", call(format!("{} {}", verb.name, verb.example)).trim_end())
}

pub fn completions(session: &Session, arguments: &[&str]) -> Result {
    let shell: Shell =
        arguments[0].parse().map_err(|_| Failure::usage("the shells are bash, zsh, fish and elvish"))?;
    let general = Options::command()
        .get_arguments()
        .filter(|option| is_general(option) && !option.is_positional())
        .cloned()
        .collect::<Vec<_>>();
    let with_verbs = |command: Command| {
        let verb = |verb: &Verb| {
            Command::new(verb.name).about(verb.help).args(options_of(verb)).disable_help_flag(true)
        };
        let general = general.iter().map(|option| option.clone().global(true));
        command.disable_help_flag(true).args(general).subcommands(VERBS.iter().map(verb))
    };
    let mut command = match PROGRAMS.contains(&session.program) {
        true => with_verbs(Command::new(session.program)),
        false => crate::cli::Arguments::command().mut_subcommand("ctl", with_verbs),
    };
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    output::line(String::from_utf8_lossy(&script))
}
