//! `rabbitmq-plugins`. Leveret has no plugins, but some of RabbitMQ's are built in. No node is needed.

use leveret_cluster::metadata::state::Pattern;
use serde_json::json;

use super::Session;
use super::failure::{self, Failure, Result};
use super::output::line;
use crate::definitions::RABBITMQ_VERSION;
use crate::http::PLUGINS;

/// Tools disable each plugin that is enabled by name and that they did not ask for, so only this one counts as such.
const NAMED: &str = "rabbitmq_management";

pub fn plugins(session: &Session, arguments: &[&str]) -> Result {
    let names = &arguments[1..];
    let (built_in, lacking): (Vec<&str>, Vec<&str>) = names.iter().partition(|name| PLUGINS.contains(name));
    match arguments[0] {
        "list" => list(session, names.first().unwrap_or(&"")),
        "enable" | "disable" | "is_enabled" if names.is_empty() => {
            Err(Failure::usage("not enough arguments."))
        }
        verb @ ("enable" | "set" | "is_enabled") if !lacking.is_empty() => Err(Failure::error(
            if verb == "is_enabled" { failure::UNAVAILABLE } else { failure::SOFTWARE },
            format_args!(
                "Leveret does not have {}. These are built in: {}",
                lacking.join(", "),
                PLUGINS.join(", ")
            ),
        )),
        "enable" | "set" | "is_enabled" => {
            session.say(format_args!("Built in, and always enabled: {}", names.join(", ")))
        }
        "disable" if built_in.is_empty() => session.say("Plugin configuration unchanged."),
        "disable" => Err(Failure::error(
            failure::SOFTWARE,
            format_args!("Built in, and always enabled: {}", built_in.join(", ")),
        )),
        other => Err(Failure::usage(format_args!(
            "'{other}' is none of list, enable, disable, set and is_enabled"
        ))),
    }
}

fn list(session: &Session, pattern: &str) -> Result {
    let pattern = Pattern::new(pattern).map_err(Failure::usage)?;
    let mut names = PLUGINS
        .into_iter()
        .filter(|name| pattern.matches(name) && (*name == NAMED || !session.options.enabled));
    if session.wants_json() {
        let enabled = |name| if name == NAMED { "enabled" } else { "implicit" };
        let plugins = names.map(|name| json!({"name": name, "version": RABBITMQ_VERSION, "enabled": enabled(name), "running": true}));
        return line(json!({"status": "running", "plugins": Vec::from_iter(plugins)}));
    }
    names.try_for_each(|name| match session.options.minimal {
        true => line(name),
        false => {
            line(format_args!("[{}*] {name:<34} {RABBITMQ_VERSION}", if name == NAMED { 'E' } else { 'e' }))
        }
    })
}
