import { path, put, requireAbsent } from '../core/api.js';
import { h } from '../core/dom.js';
import { count, duration, number, parsePairs, rate, rateOf } from '../core/format.js';
import { go, parameter } from '../core/route.js';
import { copiesBadge } from '../parts/copies.js';
import { ask } from '../parts/dialog.js';
import { button, flags, heading, queueLink } from '../parts/elements.js';
import { checkbox, input, pairsField, row, select } from '../parts/fields.js';
import { listView, loadList, loadVhostNames, vhostColumn } from '../parts/table.js';

/** @import { Page, Paged, Queue } from '../core/types.js' */

const FIELDS =
  'name,vhost,type,durable,exclusive,state,node,copies_wanted,copies_missing,messages_ready,messages_unacknowledged,consumers,oldest_message_age_ms,message_stats';

const ARGUMENTS = {
  'Message TTL': 'x-message-ttl = 60000',
  'Max length': 'x-max-length = 100000',
  'Dead letters': 'x-dead-letter-exchange = amq.fanout',
  Priorities: 'x-max-priority = 5',
  'Single consumer': 'x-single-active-consumer = true',
};

/** @type {import('../parts/table.js').Column<Queue>[]} */
const COLUMNS = [
  { title: 'Copies', sort: 'copies_missing', kind: 'number', cell: copiesBadge },
  { title: 'Leader', sort: 'node', kind: 'wide', cell: (queue) => queue.node },
  { title: 'Ready', sort: 'messages_ready', kind: 'number', cell: (queue) => number(queue.messages_ready) },
  {
    title: 'Unacked',
    sort: 'messages_unacknowledged',
    kind: 'number wide',
    cell: (queue) => number(queue.messages_unacknowledged),
  },
  {
    title: 'Oldest',
    sort: 'oldest_message_age_ms',
    kind: 'number wide',
    cell: (queue) => duration(queue.oldest_message_age_ms),
  },
  { title: 'Consumers', sort: 'consumers', kind: 'number wide', cell: (queue) => number(queue.consumers) },
  {
    title: 'In',
    sort: 'message_stats.publish_details.rate',
    kind: 'number wide',
    cell: (queue) => rate(rateOf(queue.message_stats, 'publish')),
  },
  {
    title: 'Out',
    sort: 'message_stats.deliver_get_details.rate',
    kind: 'number wide',
    cell: (queue) => rate(rateOf(queue.message_stats, 'deliver_get')),
  },
];

/** @param {string[]} vhosts */
function askToAdd(vhosts) {
  ask({
    title: 'Add a queue',
    body: () => [
      input('Name', 'name', { required: true }),
      row(
        select('Vhost', 'vhost', vhosts, parameter('vhost')),
        select('Type', 'type', {
          '': 'the vhost’s default',
          classic: 'classic: copies by policy',
          quorum: 'quorum: three copies',
        }),
      ),
      row(checkbox('Durable', 'durable', true), checkbox('Delete after its last consumer', 'auto_delete')),
      pairsField('Arguments', 'arguments', ARGUMENTS),
    ],
    action: 'Add queue',
    async submit({ vhost, name, type, ...values }) {
      const target = path`queues/${vhost}/${name}`;
      const given = { 'x-queue-type': type || undefined, ...parsePairs(values.arguments) };
      await requireAbsent(target, `The queue ${name}`);
      await put(target, {
        durable: Boolean(values.durable),
        auto_delete: Boolean(values.auto_delete),
        arguments: given,
      });
      go('queues', vhost, name);
    },
    done: 'The queue is added.',
  });
}

/** @param {[Paged<Queue>, string[]]} data */
const view = ([list, vhosts]) => [
  heading(
    'Queues',
    count(list.total_count, 'queue'),
    vhosts.length > 0 && button('Add a queue', () => askToAdd(vhosts), 'primary'),
  ),
  h(
    'section.card',
    listView({
      noun: 'queues',
      list,
      vhosts,
      columns: [
        {
          title: 'Name',
          sort: 'name',
          cell: (queue) => [
            queueLink(queue),
            ' ',
            flags({ quorum: queue.type === 'quorum', transient: !queue.durable, exclusive: queue.exclusive }),
          ],
        },
        ...vhostColumn(vhosts),
        ...COLUMNS,
      ],
      advice: vhosts.length
        ? 'Add one here, or let a client declare it.'
        : 'You have no vhost. Ask an administrator for permissions in one.',
    }),
  ),
];

function load() {
  const vhost = parameter('vhost');
  return Promise.all([loadList(vhost ? path`queues/${vhost}` : 'queues', FIELDS), loadVhostNames()]);
}

/** @returns {Page} */
export const queuesPage = () => ({ title: 'Queues', load, view });
