import { path, put, requireAbsent } from '../core/api.js';
import { h } from '../core/dom.js';
import { count, parsePairs } from '../core/format.js';
import { go, parameter } from '../core/route.js';
import { state } from '../core/state.js';
import { ask } from '../parts/dialog.js';
import { button, exchangeLink, flags, heading, pairs } from '../parts/elements.js';
import { checkbox, input, pairsField, row, select } from '../parts/fields.js';
import { listView, loadList, loadVhostNames, vhostColumn } from '../parts/table.js';

/** @import { Exchange, Page, Paged } from '../core/types.js' */

const ARGUMENTS = {
  'Alternate exchange': 'alternate-exchange = amq.fanout',
  'Routing after a delay': 'x-delayed-type = direct',
};

/** @param {Exchange} exchange */
export const exchangeFlags = ({ durable, auto_delete, internal }) =>
  flags({ transient: !durable, 'auto-delete': auto_delete, internal });

/** @param {string[]} vhosts */
function askToAdd(vhosts) {
  ask({
    title: 'Add an exchange',
    body: () => [
      input('Name', 'name', { required: true }),
      row(
        select('Vhost', 'vhost', vhosts, parameter('vhost')),
        select('Type', 'type', state.overview?.exchange_types.map((type) => type.name) ?? []),
      ),
      row(
        checkbox('Durable', 'durable', true),
        checkbox('Auto-delete', 'auto_delete'),
        checkbox('Internal', 'internal'),
      ),
      pairsField('Arguments', 'arguments', ARGUMENTS),
    ],
    action: 'Add exchange',
    async submit({ vhost, name, type, durable, auto_delete, internal, arguments: given }) {
      const target = path`exchanges/${vhost}/${name}`;
      await requireAbsent(target, `The exchange ${name}`);
      await put(target, {
        type,
        durable: Boolean(durable),
        auto_delete: Boolean(auto_delete),
        internal: Boolean(internal),
        arguments: parsePairs(given),
      });
      go('exchanges', vhost, name);
    },
    done: 'The exchange is added.',
  });
}

/** @param {[Paged<Exchange>, string[]]} data */
const view = ([list, vhosts]) => [
  heading(
    'Exchanges',
    count(list.total_count, 'exchange'),
    vhosts.length > 0 && button('Add an exchange', () => askToAdd(vhosts), 'primary'),
  ),
  h(
    'section.card',
    listView({
      noun: 'exchanges',
      list,
      vhosts,
      columns: [
        { title: 'Name', sort: 'name', cell: (exchange) => [exchangeLink(exchange), ' ', exchangeFlags(exchange)] },
        ...vhostColumn(vhosts),
        { title: 'Type', sort: 'type', cell: (exchange) => exchange.type },
        { title: 'Policy', sort: 'policy', kind: 'wide', cell: (exchange) => exchange.policy },
        { title: 'Arguments', kind: 'wide', cell: (exchange) => pairs(exchange.arguments) },
      ],
      advice: 'You have no vhost. Ask an administrator for permissions in one.',
    }),
  ),
];

function load() {
  const vhost = parameter('vhost');
  return Promise.all([loadList(vhost ? path`exchanges/${vhost}` : 'exchanges'), loadVhostNames()]);
}

/** @returns {Page} */
export const exchangesPage = () => ({ title: 'Exchanges', load, view });
