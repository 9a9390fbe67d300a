//! Checks a whole file of definitions by applying it to a copy of the state.

mod items;

use std::collections::BTreeMap;

use leveret_cluster::metadata::state::{Binding, Changes, Command, Name, State};
use leveret_proto::NodeId;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::items::{SECTIONS, Step};
use super::topology::{BindingBody, DestinationKind};
use super::{Fault, preview};

pub struct Document(Map<String, Value>);

impl Document {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        match super::parse(bytes)? {
            Value::Object(fields) if SECTIONS.iter().any(|(name, ..)| fields.contains_key(*name)) => {
                Ok(Self(fields))
            }
            _ => Err(Fault::Invalid(
                "not definitions: expected an object with lists such as users or queues".into(),
            )),
        }
    }
}

/// Each line names the item that it is about.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// How many items of each section were taken, or were there already.
    pub counts: BTreeMap<String, usize>,
    /// With any of these, nothing is imported.
    pub errors: Vec<String>,
    /// Items that exist with other properties, and stay as they are.
    pub conflicts: Vec<String>,
    /// Items that are left out, or that will not work as they did.
    pub warnings: Vec<String>,
}

/// A binding by names, since a queue has its id only once its declaration has committed.
#[derive(Clone, Deserialize)]
pub(super) struct Link {
    #[serde(skip)]
    vhost: Name,
    source: Name,
    destination: Name,
    destination_type: DestinationKind,
    #[serde(flatten)]
    body: BindingBody,
}

impl Link {
    /// `None` if an end is missing.
    pub(super) fn resolve(&self, state: &State) -> Option<Command> {
        state.vhosts.get(&self.vhost)?.exchanges.get(&self.source)?;
        let destination = self.destination_type.find(state, &self.vhost, &self.destination)?;
        let binding =
            Binding { source: self.source.clone(), route: self.body.clone().into_route(destination) };
        Some(Command::Bind { vhost: self.vhost.clone(), binding })
    }
}

#[derive(Default)]
pub struct Terms {
    /// Where new queues count as declared.
    pub node: NodeId,
    /// Everything goes to this vhost.
    pub into: Option<Name>,
    pub skip_unsupported: bool,
    /// Gets all rights in new vhosts, unless the file says otherwise.
    pub creator: Option<Name>,
}

pub struct Plan {
    pub report: Report,
    pub(super) commands: Vec<Command>,
    pub(super) links: Vec<Link>,
    /// As it will be after the items so far.
    state: State,
    terms: Terms,
    /// Names the present item.
    subject: String,
    left_out: bool,
}

fn subject(section: &str, index: usize, item: &Value) -> String {
    let fields = ["name", "user", "source", "destination", "vhost"];
    let named = fields.iter().filter_map(|field| Some(format!("{field} {:?}", item[field].as_str()?)));
    format!("{section}[{index}] ({})", named.collect::<Vec<_>>().join(", "))
}

/// The fields in which two descriptions differ.
fn differences(existing: &Value, wanted: &Value) -> Option<String> {
    let fields = existing.as_object()?.iter().filter(|(field, value)| wanted[field] != **value);
    let fields: Vec<_> =
        fields.map(|(field, value)| format!("{field} {value}, not {}", wanted[field])).collect();
    (!fields.is_empty()).then(|| format!("exists with {}", fields.join(" and ")))
}

impl Plan {
    pub fn new(document: &Document, state: &State, terms: Terms) -> Self {
        let (report, commands, links, subject, left_out) = Default::default();
        let mut plan = Self { report, commands, links, state: state.clone(), terms, subject, left_out };
        for (section, in_vhost, step) in SECTIONS {
            match document.0.get(section) {
                None | Some(Value::Null) => {}
                Some(Value::Array(items)) if items.is_empty() => {}
                Some(Value::Array(_)) if !in_vhost && plan.terms.into.is_some() => {
                    plan.report
                        .warnings
                        .push(format!("{section}: left out, since the import is into one vhost"));
                }
                Some(Value::Array(items)) => plan.section(section, items, step),
                Some(_) => plan.report.errors.push(format!("{section}: expected a list")),
            }
        }
        for (name, _) in document.0.iter().filter(|(_, value)| value.is_array()) {
            if SECTIONS.iter().all(|(known, ..)| known != name) {
                plan.report.warnings.push(format!("{name:?}: left out, since there is no such section"));
            }
        }
        let losses = preview::losses(state, &plan.state);
        plan.report.warnings.extend(losses);
        plan
    }

    fn section(&mut self, section: &str, items: &[Value], step: Step) {
        for (index, item) in items.iter().enumerate() {
            (self.subject, self.left_out) = (subject(section, index, item), false);
            match step(self, item) {
                Ok(()) => {
                    *self.report.counts.entry(section.into()).or_default() += usize::from(!self.left_out)
                }
                Err(fault @ Fault::Unsupported(_)) if self.terms.skip_unsupported => {
                    self.leave_out(&fault.to_string())
                }
                Err(fault @ Fault::Unsupported(_)) => {
                    self.report
                        .errors
                        .push(format!("{}: {fault}; skip-unsupported leaves it out", self.subject));
                }
                Err(fault) => self.report.errors.push(format!("{}: {fault}", self.subject)),
            }
        }
    }

    fn leave_out(&mut self, cause: &str) {
        self.left_out = true;
        self.report.warnings.push(format!("{}: left out, since {cause}", self.subject));
    }

    fn compare(&mut self, existing: &Value, wanted: &Value) {
        if let Some(difference) = differences(existing, wanted) {
            self.left_out = true;
            self.report.conflicts.push(format!("{}: {difference}", self.subject));
        }
    }

    fn try_out(&mut self, command: &Command) -> Result<(), Fault> {
        Ok(self.state.apply(command, &mut Changes::default()).map_err(|refusal| refusal.to_string())?)
    }

    fn add(&mut self, commands: impl IntoIterator<Item = Command>) -> Result<(), Fault> {
        commands
            .into_iter()
            .try_for_each(|command| self.try_out(&command).map(|()| self.commands.push(command)))
    }
}
