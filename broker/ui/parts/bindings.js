// Listing, adding and removing bindings, from either end.

import { path, post, remove } from '../core/api.js';
import { h } from '../core/dom.js';
import { parsePairs } from '../core/format.js';
import { ask, confirm } from './dialog.js';
import { button, exchangeLink, muted, pairs } from './elements.js';
import { input, pairsField, row, select } from './fields.js';
import { shortTable } from './table.js';

/** @import { Binding } from '../core/types.js' */

/** @param {Pick<Binding, 'vhost' | 'source' | 'destination'> & {destination_type: string}} ends */
const between = ({ vhost, source, destination_type, destination }) =>
  path`bindings/${vhost}/e/${source}/${destination_type[0]}/${destination}`;

/** @param {string} vhost @param {{source?: string, destination?: string}} known */
export function askToBind(vhost, known) {
  ask({
    title: 'Add a binding',
    body: () => [
      input('From exchange', 'source', { required: true, value: known.source, autofocus: !known.source }),
      row(
        select('To', 'destination_type', ['queue', 'exchange']),
        input('Named', 'destination', { required: true, value: known.destination, autofocus: !known.destination }),
      ),
      input('Routing key', 'routing_key', {}, 'For a topic exchange, * stands for one word and # for any number.'),
      pairsField('Arguments', 'arguments'),
    ],
    action: 'Bind',
    submit: ({ source, destination_type, destination, routing_key, arguments: given }) =>
      post(between({ vhost, source, destination_type, destination }), { routing_key, arguments: parsePairs(given) }),
    done: 'The binding is added.',
  });
}

/** @param {Binding} binding */
export function unbindButton(binding) {
  const { source, destination, routing_key, properties_key } = binding;
  return button(
    'Unbind',
    () =>
      confirm(
        'Remove this binding?',
        `Messages that go from ${source} to ${destination} by the key "${routing_key}" no longer will. Those that match no other binding are dropped.`,
        'Unbind',
        () => remove(between(binding) + path`/${properties_key}`),
        'The binding is removed.',
      ),
    'small',
  );
}

/** @param {Binding} binding */
export const bindingTerms = (binding) => [
  binding.routing_key ? h('code', binding.routing_key) : !Object.keys(binding.arguments).length && muted('no key'),
  ' ',
  pairs(binding.arguments),
];

/** @param {Binding[]} bindings */
export const incomingTable = (bindings) =>
  shortTable(
    [
      { title: 'From exchange', cell: ({ vhost, source }) => exchangeLink({ vhost, name: source }) },
      { title: 'Routing key', cell: bindingTerms },
      { title: '', kind: 'number', cell: (binding) => binding.source && unbindButton(binding) },
    ],
    bindings,
  );
