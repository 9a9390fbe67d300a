//! What an item of each section does.

use leveret_cluster::metadata::state::{Command, Name, PolicyKind, QueueSpec, Refusal, Vhost, settings};
use serde_json::Value;

use super::{Link, Plan};
use crate::definitions::access::{Limited, UserBody, VhostBody};
use crate::definitions::policies::{self, Checked, Parameter, PolicyBody};
use crate::definitions::topology::{self, ExchangeBody, QueueBody};
use crate::definitions::{Fault, check_name, decode, from_pairs};
use crate::routing;

pub(super) type Step = fn(&mut Plan, &Value) -> Result<(), Fault>;

/// In the order of import, and whether one vhost's file may have them. Policies precede queues, so that
/// these are born with their mirrors.
pub(super) const SECTIONS: [(&str, bool, Step); 10] = [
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

fn text(item: &Value, field: &str) -> Result<Name, Fault> {
    Ok(item[field].as_str().ok_or_else(|| format!("{field} is missing, or is not a string"))?.into())
}

fn name_of(item: &Value) -> Result<Name, Fault> {
    text(item, "name").and_then(|name| check_name(&name).map(|()| name))
}

impl Plan {
    fn home(&self, item: &Value) -> Result<(Name, &Vhost), Fault> {
        let name = self.terms.into.clone().or_else(|| text(item, "vhost").ok());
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
        let creator = self.terms.creator.as_ref();
        self.add(decode::<VhostBody>(item)?.into_commands(&name, &self.state, creator)?)?;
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
            None => {
                self.add([Command::DeclareQueue { vhost: home, name, spec, declared_on: self.terms.node }])?
            }
        }
        Ok(())
    }

    fn binding(&mut self, item: &Value) -> Result<(), Fault> {
        let (home, vhost) = self.home(item)?;
        let link = Link { vhost: home, ..decode(item)? };
        link.body.check()?;
        let (source, command) = (vhost.exchanges.get(&link.source), link.resolve(&self.state));
        if let (Some(source), Some(Command::Bind { binding, .. })) = (source, &command) {
            routing::check_binding(&source.spec, &binding.route)?;
        }
        match command {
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
