// How safe a queue is, in words and marks.

import { h } from '../core/dom.js';
import { count } from '../core/format.js';
import { badge } from './elements.js';

/** @import { Copy, Queue } from '../core/types.js' */

/** The fields that the functions here read. */
export const COPY_COLUMNS = 'name,vhost,state,down_reason,moving_to,copies,copies_wanted,copies_missing';

/** @param {number} progress */
const percent = (progress) => `${Math.floor(progress * 100)}%`;

/** @param {Copy} copy */
const isBehind = (copy) => copy.role === 'mirror' && copy.up && !copy.in_sync;

/** Its policy says to sync by hand, and nobody has. @param {Copy} copy */
export const awaitsSync = (copy) => isBehind(copy) && !copy.syncing;

/** Why a queue lacks copies. @param {Queue} queue */
export function shortfall(queue) {
  if (queue.state === 'down') return `is down: ${queue.down_reason}`;
  const behind = queue.copies.filter(isBehind).map(({ node, progress, syncing }) => {
    const share = typeof progress === 'number' ? ` (${percent(progress)})` : '';
    return syncing ? `${node} is syncing${share}` : `${node} is behind${share}, and waits for an order to sync`;
  });
  const down = queue.copies.filter((copy) => !copy.up).map(({ node }) => `${node} is down`);
  const reasons = [...behind, ...down].join('; ') || 'no other node can take one';
  return `has ${queue.copies_wanted - queue.copies_missing} of ${count(queue.copies_wanted, 'copy')}: ${reasons}`;
}

/** @param {Queue} queue @param {string} [unit] where no column's title says it */
export function copiesBadge({ state, copies_wanted, copies_missing }, unit = '') {
  if (state === 'down') return badge('down', 'bad');
  if (copies_wanted === 1) return badge('1 copy');
  return badge(`${copies_wanted - copies_missing} of ${copies_wanted}${unit}`, copies_missing ? 'warn' : 'good');
}

/** @param {Copy} copy */
export function copyMark(copy) {
  if (copy.role === 'retained')
    return h('span.copy.old', { title: 'A former copy, kept until the queue has all its copies again' }, 'old copy');
  if (!copy.up) return h('span.copy.lost', `${copy.role} down`);
  if (copy.role === 'leader') return h('span.copy.leader', 'leader');
  if (copy.in_sync) return h('span.copy.mirror', 'mirror');
  const { progress } = copy;
  return h(
    'span.copy.syncing',
    copy.syncing ? 'syncing' : 'behind',
    typeof progress === 'number' && ` ${percent(progress)}`,
    h('progress', { value: progress, 'aria-label': `Sync of ${copy.node}` }),
  );
}
