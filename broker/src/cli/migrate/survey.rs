//! What the source has, and what of that will carry over.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result, ensure};
use indicatif::HumanCount;
use leveret_cluster::metadata::state::Pattern;
use serde_json::Value;

use super::brokers::{Source, Target, items};
use super::say;
use crate::http::PLUGINS;

pub struct Scope {
    /// Empty for all.
    pub vhosts: Vec<String>,
    pub queues: Pattern,
    pub definitions: bool,
    pub messages: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueName {
    pub vhost: String,
    pub name: String,
}

/// Queues as the source's management API describes them. Their counts are a few seconds old.
pub type Queues = BTreeMap<QueueName, Value>;

pub struct Survey {
    pub definitions: Value,
    /// Those whose messages are to move.
    pub queues: Queues,
    /// What will not carry over, and why.
    losses: Vec<String>,
}

impl fmt::Display for QueueName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "queue {:?} in vhost {:?}", self.name, self.vhost)
    }
}

impl Scope {
    fn has_vhost(&self, vhost: &Value) -> bool {
        self.vhosts.is_empty() || vhost.as_str().is_none_or(|name| self.vhosts.iter().any(|own| own == name))
    }
}

pub fn count(queue: &Value, field: &str) -> u64 {
    queue[field].as_u64().unwrap_or(0)
}

fn setting<'a>(queue: &'a Value, key: &str) -> Option<&'a Value> {
    queue["arguments"].get(format!("x-{key}")).or(queue["effective_policy_definition"].get(key))
}

/// Why a queue has no counterpart.
pub fn obstacle(name: &QueueName, queue: &Value) -> Option<&'static str> {
    if queue["exclusive"] == true {
        Some("it is exclusive to its connection")
    } else if queue["type"] == "stream" || queue["arguments"]["x-queue-type"] == "stream" {
        Some("it is a stream")
    } else {
        name.name.starts_with("amq.").then_some("the server named it for one client")
    }
}

fn cautions(queue: &Value) -> impl Iterator<Item = String> {
    let (consumers, held) = (count(queue, "consumers"), count(queue, "messages_unacknowledged"));
    let (has_messages, expires) = (count(queue, "messages") > 0, setting(queue, "expires"));
    let cautions = [
        (consumers + held > 0).then(|| {
            format!(
                "its {consumers} consumers go on taking messages, and the {held} that they hold cannot move"
            )
        }),
        expires.map(|ms| format!("Leveret deletes it, with its messages, once it is unused for {ms} ms")),
        (setting(queue, "message-ttl").filter(|_| has_messages))
            .map(|ms| format!("its messages' {ms} ms to live start again")),
        (setting(queue, "delivery-limit").filter(|_| has_messages))
            .map(|_| "a killed migration counts as a delivery of the messages under way".into()),
    ];
    cautions.into_iter().flatten()
}

/// All the queues in scope, whether or not they can move.
pub fn list_queues(source: &Source, scope: &Scope) -> Result<Queues> {
    Ok(by_name(&source.api.get(&["queues"], "")?, scope))
}

fn by_name(list: &Value, scope: &Scope) -> Queues {
    let named = items(list).filter(|queue| scope.has_vhost(&queue["vhost"])).filter_map(|queue| {
        let name = QueueName { vhost: queue["vhost"].as_str()?.into(), name: queue["name"].as_str()?.into() };
        scope.queues.matches(&name.name).then(|| (name, queue.clone()))
    });
    named.collect()
}

fn section(title: &str, lines: &[String]) {
    if !lines.is_empty() {
        say("");
        say(title);
        lines.iter().for_each(|line| say(format!("  {line}")));
    }
}

impl Survey {
    pub fn take(source: &Source, target: &Target, scope: &Scope) -> Result<Self> {
        let (mut definitions, mut losses) = (source.api.get(&["definitions"], "")?, Vec::new());
        for vhost in &scope.vhosts {
            let exists = items(&definitions["vhosts"]).any(|known| known["name"] == **vhost);
            ensure!(exists, "{} has no vhost {vhost:?}", source.api.address);
        }
        // With the source's password and tags, this user could lock the migration out.
        let own = &target.api.login;
        let is_own = |user: &Value| user["name"] == *own.user;
        if scope.definitions && source.api.login != *own && items(&definitions["users"]).any(is_own) {
            losses.push(format!(
                "user {:?}: keeps its password and tags in Leveret, as the login of --to",
                own.user
            ));
        }
        for (section, list) in definitions.as_object_mut().context("the definitions are no object")? {
            let Some(list) = list.as_array_mut() else { continue };
            list.retain(|item| match section.as_str() {
                "vhosts" => scope.has_vhost(&item["name"]),
                "users" => !is_own(item),
                _ => scope.has_vhost(&item["vhost"]),
            });
        }
        // A new queue can be missing from the list, and an exclusive one is missing from the definitions.
        let mut queues = by_name(&definitions["queues"], scope);
        queues.extend(list_queues(source, scope)?);
        queues.retain(|name, queue| {
            let held = count(queue, "messages");
            let loss = obstacle(name, queue).map(|why| format!("{name}, with {held} messages: {why}"));
            loss.map(|loss| losses.push(loss)).is_none()
        });
        Ok(Self { definitions, queues, losses })
    }

    /// Fails if the migration cannot start.
    pub fn report(&self, source: &Source, target: &Target, scope: &Scope) -> Result<()> {
        let (mut kept, mut losses, mut notes) = (Vec::new(), self.losses.clone(), Vec::new());
        let mut errors = Vec::new();
        if scope.definitions {
            let check = target.check(&self.definitions)?;
            let counts = check.counts.iter().filter(|(_, count)| **count > 0);
            kept.extend(counts.map(|(section, count)| format!("{count} {}", section.replace('_', " "))));
            losses.extend(check.conflicts.iter().map(|conflict| format!("{conflict}, and stays so")));
            let (left_out, other) = check.warnings.into_iter().partition(|line| line.contains("left out"));
            losses.extend::<Vec<_>>(left_out);
            notes.extend(other);
            losses.extend(foreign_plugins(source)?.iter().map(|name| format!("the plugin {name}")));
            errors = check.errors;
        }
        if scope.messages {
            let closed = self.closed_vhosts(source)?;
            losses.extend(closed.iter().map(|vhost| {
                format!("the messages in vhost {vhost:?}, until the user {:?} may read there", source.user())
            }));
            let open = || self.queues.iter().filter(|(name, _)| !closed.contains(&*name.vhost));
            let ready = open().map(|(_, queue)| count(queue, "messages_ready")).sum();
            kept.push(format!("about {} messages, from {} queues", HumanCount(ready), open().count()));
            notes.extend(
                open().flat_map(|(name, queue)| cautions(queue).map(move |note| format!("{name}: {note}"))),
            );
            let delayed =
                items(&self.definitions["exchanges"]).filter(|item| item["type"] == "x-delayed-message");
            losses.extend(delayed.map(|exchange| {
                let (name, vhost) = (&exchange["name"], &exchange["vhost"]);
                format!(
                    "messages that wait in exchange {name} in vhost {vhost}; --follow moves them when due"
                )
            }));
        }
        section("Carries over:", &kept);
        section("Does not carry over:", &losses);
        section("Take note:", &notes);
        section("Stands in the way:", &errors);
        say("");
        ensure!(errors.is_empty(), "the definitions have {} errors, so nothing was changed", errors.len());
        Ok(())
    }

    /// Also tries the AMQP listener, so that a dry run finds a wrong address.
    fn closed_vhosts(&self, source: &Source) -> Result<BTreeSet<&str>> {
        let user = source.user();
        let readable = items(&self.definitions["permissions"])
            .filter(|rights| rights["user"] == *user && rights["read"] != "" && rights["read"] != "^$");
        let readable: BTreeSet<_> = readable.filter_map(|rights| rights["vhost"].as_str()).collect();
        let used: BTreeSet<_> = self.queues.keys().map(|name| &*name.vhost).collect();
        if let Some(vhost) = used.intersection(&readable).next() {
            source
                .connect(vhost)
                .context("no way to the messages; --from-amqp names the listener")?
                .close()?;
        }
        Ok(&used - &readable)
    }
}

fn foreign_plugins(source: &Source) -> Result<BTreeSet<String>> {
    let nodes = source.api.get(&["nodes"], "")?;
    let enabled = items(&nodes).flat_map(|node| items(&node["enabled_plugins"])).filter_map(Value::as_str);
    Ok(enabled.filter(|name| !PLUGINS.contains(name)).map(String::from).collect())
}
