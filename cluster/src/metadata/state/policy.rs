//! Policies, and which one applies to what.

use leveret_proto::amqp::{Table, Value};
use serde::{Deserialize, Serialize};

use super::{
    Changes, ExchangeSpec, Name, Pattern, Queue, QueueSettings, QueueSpec, Refusal, State, Vhost, settings,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    pub priority: i64,
    /// Has passed `settings::check_policy`.
    pub definition: Table,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyTo {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

impl Vhost {
    /// The one policy that applies to a thing of this name, which each of `kinds` describes.
    fn policy_for(&self, name: &str, kinds: &[ApplyTo]) -> Option<(&Name, &Policy)> {
        let applies = |policy: &Policy| policy.apply_to == ApplyTo::All || kinds.contains(&policy.apply_to);
        let matching =
            self.policies.iter().filter(|(_, policy)| applies(policy) && policy.pattern.matches(name));
        matching.min_by_key(|(_, policy)| std::cmp::Reverse(policy.priority))
    }

    pub(super) fn settings_for(&self, name: &str, spec: &QueueSpec) -> (Option<Name>, QueueSettings) {
        let kind =
            if settings::is_quorum(&spec.arguments) { ApplyTo::QuorumQueues } else { ApplyTo::ClassicQueues };
        let policy = self.policy_for(name, &[ApplyTo::Queues, kind]);
        let settings =
            QueueSettings::resolve(spec, policy.map_or(&Table::new(), |(_, policy)| &policy.definition));
        (policy.map(|(name, _)| name.clone()), settings)
    }

    pub(super) fn alternate_for(&self, name: &str, spec: &ExchangeSpec) -> Option<Name> {
        let policy = self.policy_for(name, &[ApplyTo::Exchanges]).filter(|_| !name.is_empty());
        let mut tables =
            [Some(&spec.arguments), policy.map(|(_, policy)| &policy.definition)].into_iter().flatten();
        tables
            .find_map(|table| table.get(settings::ALTERNATE_EXCHANGE))
            .and_then(Value::as_str)
            .map(Name::from)
    }
}

impl State {
    pub(super) fn set_policy(
        &mut self,
        vhost: &Name,
        name: &Name,
        policy: Option<&Policy>,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let vhost = self.vhost_mut(vhost)?;
        match policy {
            Some(policy) => drop(vhost.policies.insert(name.clone(), policy.clone())),
            None => drop(vhost.policies.remove(name).ok_or(Refusal::NoPolicy(name.clone()))?),
        }
        for (name, exchange) in vhost.exchanges.clone() {
            vhost.exchanges[&name].alternate = vhost.alternate_for(&name, &exchange.spec);
        }
        let vhost = vhost.clone();
        for id in vhost.queues.values() {
            let queue = &self.queues[id];
            let (policy, settings) = vhost.settings_for(&queue.name, &queue.spec);
            if (&policy, &settings) != (&queue.policy, &queue.settings) {
                let queue = Queue { policy, settings, ..(**queue).clone() };
                self.replace(&queue, changes, |rules| Some(queue.placement.reconciled(rules, None)));
            }
        }
        Ok(())
    }
}
