//! The table of verbs. Help and the checks of arguments come from it.

use super::failure::{self, Failure, Result};
use super::{Session, access, policies, queues, status};
use crate::config::nearest;

pub struct Verb {
    pub name: &'static str,
    /// A word in brackets may be left out, and one with dots repeated.
    arguments: &'static str,
    /// Those of `VERB_OPTIONS` that it takes.
    pub options: &'static [&'static str],
    pub help: &'static str,
    /// Gets as many arguments as `arguments` allows.
    pub run: fn(&Session, &[&str]) -> Result,
}

/// The options that only some verbs take.
pub const VERB_OPTIONS: &[(&str, &str)] = &[
    ("vhost", "-p VHOST"),
    ("apply_to", "--apply-to KIND"),
    ("priority", "--priority N"),
    ("if_empty", "--if-empty"),
    ("if_unused", "--if-unused"),
];

macro_rules! verbs {
    ($($module:ident::$name:ident $arguments:literal [$($option:ident),*] $help:literal,)*) => {
        pub const VERBS: &[Verb] = &[$(Verb {
            name: stringify!($name),
            arguments: $arguments,
            options: &[$(stringify!($option)),*],
            help: $help,
            run: $module::$name,
        }),*];
    };
}

verbs! {
    access::add_vhost "VHOST" [] "Create a virtual host, in which nobody has permissions yet",
    access::delete_vhost "VHOST" [] "Delete a virtual host with all its queues and messages",
    access::list_vhosts "[COLUMN...]" [] "List the virtual hosts",
    access::add_user "USER [PASSWORD]" [] "Create a user; without PASSWORD, read it from standard input",
    access::delete_user "USER" [] "Delete a user",
    access::change_password "USER [PASSWORD]" [] "Set a password; without PASSWORD, read it from standard input",
    access::set_user_tags "USER [TAG...]" [] "Replace the tags: management, policymaker, monitoring, administrator",
    access::list_users "" [] "List the users and their tags",
    access::set_permissions "USER CONFIGURE WRITE READ" [vhost] "Grant rights, as three regular expressions",
    access::clear_permissions "USER" [vhost] "Take away a user's access to a virtual host",
    access::list_permissions "" [vhost] "List who may do what in a virtual host",
    policies::set_policy "NAME PATTERN DEFINITION" [vhost, apply_to, priority] "Set a policy; DEFINITION is JSON",
    policies::clear_policy "NAME" [vhost] "Remove a policy",
    policies::list_policies "" [vhost] "List the policies",
    queues::list_queues "[COLUMN...]" [vhost] "List the queues, with columns such as name messages leader mirrors",
    queues::delete_queue "QUEUE" [vhost, if_empty, if_unused] "Delete a queue and its messages",
    status::cluster_status "" [] "Show the nodes, and which of them run",
}

pub fn find(name: &str) -> Result<&'static Verb> {
    VERBS.iter().find(|verb| verb.name == name).ok_or_else(|| {
        let nearest = nearest(name, VERBS.iter().map(|verb| verb.name));
        Failure::new(failure::USAGE, format_args!("Command '{name}' not found.\nDid you mean '{nearest}'?"))
    })
}

impl Verb {
    pub fn usage(&self) -> String {
        let options = VERB_OPTIONS.iter().filter(|(option, _)| self.options.contains(option));
        let options: String = options.map(|(_, usage)| format!(" [{usage}]")).collect();
        format!("{}{options} {}", self.name, self.arguments).trim_end().to_owned()
    }

    pub fn check_count(&self, given: usize) -> Result<(), String> {
        let words = || self.arguments.split_whitespace();
        if given < words().filter(|word| !word.starts_with('[')).count() {
            Err("not enough arguments.".into())
        } else if given > words().count() && !self.arguments.contains("...") {
            Err("too many arguments.".into())
        } else {
            Ok(())
        }
    }
}
