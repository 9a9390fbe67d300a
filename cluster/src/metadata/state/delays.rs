//! Each delayed exchange has a queue in which its messages wait. No client can name that queue, and no
//! policy applies to it.

use leveret_proto::{NodeId, amqp::Table};

use super::{Changes, ExchangeKind, ExchangeSpec, Name, QueueSettings, QueueSpec, Refusal, State};
use crate::placement::{Copies, Locator};

impl State {
    pub(super) fn declare_exchange(
        &mut self,
        vhost: &Name,
        name: &Name,
        spec: &ExchangeSpec,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let id = self.next_queue_id();
        let exchange = self.vhost_mut(vhost)?.declare_exchange(name, spec);
        if exchange.spec.kind != ExchangeKind::Delayed || exchange.delay_queue.is_some() {
            return Ok(());
        }
        exchange.delay_queue = Some(id);
        // Whatever the exchange is, so that its messages wait on disk and last as long as it does.
        let spec = QueueSpec { durable: true, ..QueueSpec::default() };
        let mut settings = QueueSettings::resolve(&spec, &Table::new());
        (settings.mirroring.copies, settings.mirroring.locator) = (Copies::Exactly(2), Locator::Balanced);
        settings.delays_for = Some(name.clone());
        let anywhere = self.members.keys().next().copied().unwrap_or(NodeId(0));
        self.add_queue(
            (vhost, &format!("amq.delay.{name}").into()),
            spec,
            (None, settings),
            anywhere,
            changes,
        );
        self.delay_queues.insert(id, (vhost.clone(), name.clone()));
        Ok(())
    }

    /// An exchange can go in many ways, and takes its queue along.
    pub(super) fn drop_stray_delay_queues(&mut self, changes: &mut Changes) {
        for (id, (vhost, name)) in self.delay_queues.clone() {
            let exchange = self.vhosts.get(&vhost).and_then(|vhost| vhost.exchanges.get(&name));
            if exchange.is_none_or(|exchange| exchange.delay_queue != Some(id)) {
                self.delete_queue(id, changes);
                self.delay_queues.remove(&id);
            }
        }
    }
}
