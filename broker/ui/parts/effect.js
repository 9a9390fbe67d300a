// What a change of policy would do.

import { h } from '../core/dom.js';
import { count, valueText } from '../core/format.js';
import { badge, empty, exchangeLink, muted, notice, queueLink } from './elements.js';
import { shortTable } from './table.js';

/** @import { Effect } from '../core/types.js' */
/** @typedef {Effect['queues'][number]} Change */

/** Settings by which a queue, or its messages, can be deleted. */
const DISCARDING = ['expires', 'message-ttl', 'max-length', 'max-length-bytes'];

/** @param {Change} change */
const losesCopies = ({ before, after }) => after.copies < before.copies;
/** @param {Change} change */
const changedKeys = ({ before, after }) =>
  Object.keys({ ...before.definition, ...after.definition }).filter(
    (key) => valueText(before.definition[key]) !== valueText(after.definition[key]),
  );
/** @param {Change} change */
const mayDiscard = (change) =>
  changedKeys(change).some((key) => DISCARDING.includes(key) && key in change.after.definition);

/** The ways in which the change can cost data. @param {Effect} effect */
export function risks({ queues }) {
  const [losing, discarding] = [losesCopies, mayDiscard].map((test) => queues.filter(test).length);
  return [
    losing > 0 && `${count(losing, 'queue')} would have fewer copies.`,
    discarding > 0 && `${count(discarding, 'queue')} would get a new limit or expiry, which can delete messages.`,
  ].filter((risk) => risk !== false);
}

/** @param {string | number | null} before @param {string | number | null} after */
const shift = (before, after) =>
  before === after ? muted(after ?? 'none') : [muted(before ?? 'none', ' → '), after ?? 'none'];

/** @param {Change} change */
function settings(change) {
  const { definition } = change.after;
  return h(
    'span.pairs',
    changedKeys(change).map((key) =>
      key in definition ? h('code', `${key} = ${valueText(definition[key])}`) : h('code', h('del', key)),
    ),
  );
}

/** @param {Effect} effect @param {string} vhost */
export function effectView(effect, vhost) {
  const { queues, exchanges, outranked } = effect;
  const affected = [
    queues.length && count(queues.length, 'queue'),
    exchanges.length && count(exchanges.length, 'exchange'),
  ];
  const isIdle = !queues.length && !exchanges.length;
  return [
    risks(effect).map((risk) => notice('warn', risk)),
    isIdle
      ? empty('Nothing would change', 'No queue or exchange that exists now would get other settings.')
      : h('p.more', `${affected.filter(Boolean).join(' and ')} would change.`),
    shortTable(
      [
        { title: 'Queue', cell: ({ name }) => queueLink({ vhost, name }) },
        { title: 'Policy', cell: ({ before, after }) => shift(before.policy, after.policy) },
        {
          title: 'Copies',
          kind: 'tight',
          cell: (change) =>
            losesCopies(change)
              ? badge(`${change.before.copies} → ${change.after.copies}`, 'bad')
              : shift(change.before.copies, change.after.copies),
        },
        { title: 'Settings', kind: 'wide', cell: settings },
      ],
      queues.toSorted((left, right) => Number(losesCopies(right)) - Number(losesCopies(left))),
    ),
    shortTable(
      [
        { title: 'Exchange', cell: ({ name }) => exchangeLink({ vhost, name }) },
        { title: 'Policy', cell: ({ before, after }) => shift(before, after) },
      ],
      exchanges,
    ),
    shortTable(
      [
        { title: 'Matches, but is outranked', cell: ({ name }) => queueLink({ vhost, name }) },
        { title: 'Keeps the policy', cell: ({ by }) => by },
      ],
      outranked,
    ),
  ];
}
