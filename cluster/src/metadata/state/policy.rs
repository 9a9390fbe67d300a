//! Policies, and which one applies to what.

use imbl::OrdMap;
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

/// An operator policy bounds what the users' policies may ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyKind {
    User,
    Operator,
}

impl Policy {
    fn matches(&self, name: &str, kinds: &[ApplyTo]) -> bool {
        (self.apply_to == ApplyTo::All || kinds.contains(&self.apply_to)) && self.pattern.matches(name)
    }

    pub fn matches_queue(&self, name: &str, spec: &QueueSpec) -> bool {
        let kind =
            if settings::is_quorum(&spec.arguments) { ApplyTo::QuorumQueues } else { ApplyTo::ClassicQueues };
        self.matches(name, &[ApplyTo::Queues, kind])
    }

    pub fn matches_exchange(&self, name: &str) -> bool {
        !name.is_empty() && self.matches(name, &[ApplyTo::Exchanges])
    }
}

impl Vhost {
    pub fn policies_of(&self, kind: PolicyKind) -> &OrdMap<Name, Policy> {
        match kind {
            PolicyKind::User => &self.policies,
            PolicyKind::Operator => &self.operator_policies,
        }
    }

    /// Of those that match, the one with the highest priority, and then the first by name.
    fn winner(&self, kind: PolicyKind, matches: impl Fn(&Policy) -> bool) -> Option<(&Name, &Policy)> {
        let matching = self.policies_of(kind).iter().filter(|(_, policy)| matches(policy));
        matching.min_by_key(|(_, policy)| std::cmp::Reverse(policy.priority))
    }

    pub fn queue_policy(&self, kind: PolicyKind, name: &str, spec: &QueueSpec) -> Option<(&Name, &Policy)> {
        self.winner(kind, |policy| policy.matches_queue(name, spec))
    }

    pub fn exchange_policy(&self, name: &str) -> Option<(&Name, &Policy)> {
        self.winner(PolicyKind::User, |policy| policy.matches_exchange(name))
    }

    /// The policy that applies to a queue, within the bounds of its operator policy.
    fn effective_definition(&self, policy: Option<&Name>, name: &str, spec: &QueueSpec) -> Table {
        let policy = policy.and_then(|policy| self.policies.get(policy));
        let definition = policy.map(|policy| policy.definition.clone()).unwrap_or_default();
        match self.queue_policy(PolicyKind::Operator, name, spec) {
            Some((_, operator)) => settings::bounded(definition, &operator.definition),
            None => definition,
        }
    }

    pub(super) fn settings_for(&self, name: &str, spec: &QueueSpec) -> (Option<Name>, QueueSettings) {
        let policy = self.queue_policy(PolicyKind::User, name, spec).map(|(name, _)| name);
        (policy.cloned(), QueueSettings::resolve(spec, &self.effective_definition(policy, name, spec)))
    }

    pub(super) fn alternate_for(&self, name: &str, spec: &ExchangeSpec) -> Option<Name> {
        let policy = self.exchange_policy(name);
        let mut tables =
            [Some(&spec.arguments), policy.map(|(_, policy)| &policy.definition)].into_iter().flatten();
        tables
            .find_map(|table| table.get(settings::ALTERNATE_EXCHANGE))
            .and_then(Value::as_str)
            .map(Name::from)
    }
}

impl State {
    pub fn effective_definition(&self, queue: &Queue) -> Table {
        let vhost = self.vhosts.get(&queue.vhost);
        vhost
            .map(|vhost| vhost.effective_definition(queue.policy.as_ref(), &queue.name, &queue.spec))
            .unwrap_or_default()
    }

    /// With every member up, and counting the leader.
    pub fn copies_wanted(&self, queue: &Queue) -> usize {
        self.with_rules(queue, |rules| rules.full_count())
    }

    /// How many of those are not both up and in sync.
    pub fn copies_missing(&self, queue: &Queue) -> usize {
        let synced = queue.placement.mirrors.iter().filter(|mirror| mirror.synced).map(|mirror| mirror.node);
        let whole = synced.chain([queue.placement.leader]).filter(|node| self.is_up(*node));
        self.copies_wanted(queue).saturating_sub(whole.count())
    }

    pub(super) fn set_policy(
        &mut self,
        kind: PolicyKind,
        vhost: &Name,
        name: &Name,
        policy: Option<&Policy>,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let vhost = self.vhost_mut(vhost)?;
        let policies = match kind {
            PolicyKind::User => &mut vhost.policies,
            PolicyKind::Operator => &mut vhost.operator_policies,
        };
        match policy {
            Some(policy) => drop(policies.insert(name.clone(), policy.clone())),
            None => drop(policies.remove(name).ok_or(Refusal::NoPolicy(name.clone()))?),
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
