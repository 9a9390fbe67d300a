//! Checks a whole file of definitions by applying it to a copy of the state.

use std::collections::BTreeMap;

use leveret_cluster::metadata::state::{
    Binding, Changes, Command, ExchangeKind, Name, PolicyKind, QueueSpec, Refusal, State, Vhost, settings,
};
use leveret_proto::NodeId;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::access::{Limited, UserBody, VhostBody};
use super::policies::{self, Checked, Parameter, PolicyBody};
use super::topology::{self, BindingBody, DestinationKind, ExchangeBody, QueueBody};
use super::{Fault, check_name, decode, from_pairs, preview};
use crate::routing::headers;

type Step = fn(&mut Plan, &Value) -> Result<(), Fault>;

/// In the order of import, and whether one vhost's file may have them. Policies precede queues, so that
/// these are born with their mirrors.
const SECTIONS: [(&str, bool, Step); 10] = [
    ("vhosts", false, Plan::vhost),
    ("users", false, Plan::user),
    ("permissions", false, Plan::permissions),
    ("topic_permissions", false, Plan::topic_permissions),
    ("global_parameters", false, Plan::global_parameter),
    ("parameters", true, Plan::parameter),
    ("policies", true, Plan::policy),
    ("exchanges", true, Plan::exchange),
    ("queues", true, Plan::queue),
    ("bindings", true, Plan::binding),
];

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

pub struct Plan {
    pub report: Report,
    pub(super) commands: Vec<Command>,
    pub(super) links: Vec<Link>,
    /// As it will be after the items so far.
    state: State,
    node: NodeId,
    into: Option<Name>,
    /// Names the present item.
    subject: String,
    left_out: bool,
}

fn text(item: &Value, field: &str) -> Result<Name, Fault> {
    Ok(item[field].as_str().ok_or_else(|| format!("{field} is missing, or is not a string"))?.into())
}

fn name_of(item: &Value) -> Result<Name, Fault> {
    text(item, "name").and_then(|name| check_name(&name).map(|()| name))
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
    /// With `into`, everything goes to that vhost. New queues are declared on `node`.
    pub fn new(
        document: &Document,
        state: &State,
        node: NodeId,
        into: Option<Name>,
        skip_unsupported: bool,
    ) -> Self {
        let (report, commands, links, subject, left_out) = Default::default();
        let mut plan = Self { report, commands, links, state: state.clone(), node, into, subject, left_out };
        for (section, in_vhost, step) in SECTIONS {
            match document.0.get(section) {
                None | Some(Value::Null) => {}
                Some(Value::Array(items)) if items.is_empty() => {}
                Some(Value::Array(_)) if !in_vhost && plan.into.is_some() => {
                    plan.report
                        .warnings
                        .push(format!("{section}: left out, since the import is into one vhost"));
                }
                Some(Value::Array(items)) => plan.section(section, items, step, skip_unsupported),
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

    fn section(&mut self, section: &str, items: &[Value], step: Step, skip_unsupported: bool) {
        for (index, item) in items.iter().enumerate() {
            (self.subject, self.left_out) = (subject(section, index, item), false);
            match step(self, item) {
                Ok(()) => {
                    *self.report.counts.entry(section.into()).or_default() += usize::from(!self.left_out)
                }
                Err(fault @ Fault::Unsupported(_)) if skip_unsupported => self.leave_out(&fault.to_string()),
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

    fn home(&self, item: &Value) -> Result<(Name, &Vhost), Fault> {
        let name = self.into.clone().or_else(|| text(item, "vhost").ok());
        let name =
            name.ok_or_else(|| "vhost is missing; import the file of one vhost into a vhost".to_owned())?;
        let vhost = self.state.vhosts.get(&name).ok_or_else(|| Refusal::NoVhost(name.clone()).to_string())?;
        Ok((name, vhost))
    }

    fn limits(&mut self, of: Limited, name: &Name, item: &Value) -> Result<(), Fault> {
        match &item["limits"] {
            Value::Null => Ok(()),
            limits => self.add(of.update(name, &of.parse(limits.clone())?)),
        }
    }

    fn vhost(&mut self, item: &Value) -> Result<(), Fault> {
        let name = name_of(item)?;
        self.add(decode::<VhostBody>(item)?.into_commands(&name, &self.state)?)?;
        self.limits(Limited::Vhost, &name, item)
    }

    fn user(&mut self, item: &Value) -> Result<(), Fault> {
        let (name, user) = (name_of(item)?, decode::<UserBody>(item)?.into_user()?);
        self.add([Command::PutUser { name: name.clone(), user, replace: true }])?;
        self.limits(Limited::User, &name, item)
    }

    fn permissions(&mut self, item: &Value) -> Result<(), Fault> {
        let (vhost, user) = (text(item, "vhost")?, text(item, "user")?);
        self.add([Command::SetPermissions { vhost, user, permissions: Some(decode(item)?) }])
    }

    fn topic_permissions(&mut self, item: &Value) -> Result<(), Fault> {
        let (vhost, user, exchange) = (text(item, "vhost")?, text(item, "user")?, text(item, "exchange")?);
        self.add([Command::SetTopicPermissions { vhost, user, exchange, permissions: Some(decode(item)?) }])
    }

    fn global_parameter(&mut self, item: &Value) -> Result<(), Fault> {
        let (name, value) = (name_of(item)?, item.get("value").ok_or_else(|| "value is missing".to_owned())?);
        // It identifies the cluster that wrote the file.
        if &*name == "internal_cluster_id" {
            self.left_out = true;
            return Ok(());
        }
        let value =
            if *value == Value::Array(Vec::new()) { value.clone() } else { from_pairs(value.clone()) };
        self.add([policies::set_global_parameter(&name, &value)?])
    }

    fn parameter(&mut self, item: &Value) -> Result<(), Fault> {
        let (vhost, name) = (self.home(item)?.0, name_of(item)?);
        match Parameter::check(&text(item, "component")?, &vhost, &name, item["value"].clone(), &self.state)?
        {
            Parameter::Limits(commands) => self.add(commands),
            Parameter::OperatorPolicy(checked) => self.set_policy(PolicyKind::Operator, item, checked),
        }
    }

    fn policy(&mut self, item: &Value) -> Result<(), Fault> {
        let checked = decode::<PolicyBody>(item)?.check(PolicyKind::User, &self.state)?;
        self.set_policy(PolicyKind::User, item, checked)
    }

    fn set_policy(&mut self, kind: PolicyKind, item: &Value, checked: Checked) -> Result<(), Fault> {
        let ((home, vhost), name) = (self.home(item)?, name_of(item)?);
        let existing = vhost.policies_of(kind).get(&name).map(policies::policy_body);
        if let Some(doubt) = checked.doubt {
            self.report.warnings.push(format!("{}: {doubt}; that many copies go to any nodes", self.subject));
        }
        // Setting a policy visits every queue of the vhost, on every node.
        if existing == Some(policies::policy_body(&checked.policy)) {
            return Ok(());
        }
        self.add([policies::set_policy(kind, &home, &name, Some(checked.policy))])
    }

    fn exchange(&mut self, item: &Value) -> Result<(), Fault> {
        let ((home, vhost), name) = (self.home(item)?, text(item, "name")?);
        let spec = decode::<ExchangeBody>(item)?.into_spec()?;
        if spec.arguments.get(settings::ALTERNATE_EXCHANGE).is_some_and(|name| name.as_str().is_none()) {
            return Err(format!("{} must be a string", settings::ALTERNATE_EXCHANGE).into());
        }
        let describe = |spec| topology::describe_exchange(&home, &name, spec);
        match vhost.exchanges.get(&name).map(|existing| describe(&existing.spec)) {
            Some(existing) => self.compare(&existing, &describe(&spec)),
            None if name.starts_with("amq.") => self.leave_out("names that begin with amq. are reserved"),
            None => self.add([Command::DeclareExchange { vhost: home, name: name_of(item)?, spec }])?,
        }
        Ok(())
    }

    fn queue(&mut self, item: &Value) -> Result<(), Fault> {
        let ((home, vhost), name) = (self.home(item)?, name_of(item)?);
        let spec = decode::<QueueBody>(item)?.into_spec(vhost.details.default_queue_type.as_deref());
        let spec = vhost.with_default_type(spec);
        if spec.arguments.get("x-queue-type").and_then(|kind| kind.as_str()) == Some("stream") {
            return Err(Fault::Unsupported("streams".into()));
        }
        settings::check_arguments(&spec.arguments)
            .map_err(|(name, fault)| format!("invalid arg '{name}': {fault}"))?;
        if settings::is_quorum(&spec.arguments) && (spec.auto_delete || !spec.durable) {
            return Err(Fault::Invalid("a quorum queue must be durable, and cannot be auto-delete".into()));
        }
        let describe = |spec: &QueueSpec| {
            let mut spec = spec.clone();
            if !settings::is_quorum(&spec.arguments) {
                spec.arguments.remove("x-queue-type");
            }
            let mut described = topology::describe_queue(&home, &name, &spec);
            described["exclusive"] = spec.owner.is_some().into();
            described
        };
        let existing = self.state.queue(&home, &name).filter(|queue| !self.state.is_orphan(queue));
        match existing.map(|existing| describe(&existing.spec)) {
            Some(existing) => self.compare(&existing, &describe(&spec)),
            None if name.starts_with("amq.") => self.leave_out("names that begin with amq. are reserved"),
            None => self.add([Command::DeclareQueue { vhost: home, name, spec, declared_on: self.node }])?,
        }
        Ok(())
    }

    fn binding(&mut self, item: &Value) -> Result<(), Fault> {
        let (home, vhost) = self.home(item)?;
        let link = Link { vhost: home, ..decode(item)? };
        link.body.check()?;
        let source = vhost.exchanges.get(&link.source).map(|source| source.spec.kind);
        if let Some(mode) =
            link.body.arguments.get(headers::MODE).filter(|_| source == Some(ExchangeKind::Headers))
            && mode.as_str().is_none_or(|mode| !headers::MODES.contains(&mode))
        {
            return Err(format!("{} must be one of {}", headers::MODE, headers::MODES.join(", ")).into());
        }
        match link.resolve(&self.state) {
            _ if link.source.is_empty() || link.destination.is_empty() => {
                self.leave_out("the default exchange takes no bindings");
            }
            Some(Command::Bind { binding, .. }) if vhost.has_binding(&binding) => {}
            Some(command) => {
                self.try_out(&command)?;
                self.links.push(link);
            }
            None => {
                let missing = if source.is_none() { link.source } else { link.destination };
                self.leave_out(&format!("{missing:?} is neither in the file nor in the cluster"));
            }
        }
        Ok(())
    }
}
