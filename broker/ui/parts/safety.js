// The answer to "is my data safe right now?".

import { get, search } from '../core/api.js';
import { h } from '../core/dom.js';
import { count, number } from '../core/format.js';
import { address } from '../core/route.js';
import { may, state } from '../core/state.js';
import { COPY_COLUMNS, shortfall } from './copies.js';
import { link, placedQueueLink } from './elements.js';

/** @import { Paged, Queue } from '../core/types.js' */
/** @typedef {{worst: Paged<Queue>, thinnest: Paged<Queue>}} Safety */

const MOST_NAMED = 5;
const MOST_COUNTED = 100;

/** @returns {Promise<Safety>} */
export async function loadSafety() {
  const [worst, thinnest] = await Promise.all([
    get(
      `queues${search({ columns: COPY_COLUMNS, sort: 'copies_missing', sort_reverse: true, page: 1, page_size: MOST_COUNTED })}`,
    ),
    get(
      `queues${search({ columns: 'copies_wanted,durable,exclusive', sort: 'copies_wanted', page: 1, page_size: MOST_COUNTED })}`,
    ),
  ]);
  return { worst, thinnest };
}

/** @param {number} queues @param {string} one @param {string} many */
const those = (queues, one, many) => `${count(queues, 'queue')} ${queues === 1 ? one : many}`;

/** @param {number} down @param {number} short those that are down included @returns {['good' | 'warn' | 'bad', string]} */
function verdict(down, short) {
  const lacking = short > down && `${those(short - down, 'is', 'are')} short of copies`;
  if (down) return ['bad', [`${those(down, 'is', 'are')} down`, lacking].filter(Boolean).join(', and ')];
  return lacking ? ['warn', lacking] : ['good', 'All queues have their copies'];
}

/** For the side of every page. */
export function safetyLink() {
  if (!state.cluster) return null;
  const [tone, text] = verdict(state.cluster.down, state.cluster.short_of_copies);
  const down = state.nodes.filter((node) => !node.running).length;
  const onlyNodes = tone === 'good' && down > 0;
  return h(
    'a.status',
    { href: address(''), class: onlyNodes ? 'warn' : tone },
    onlyNodes ? `${count(down, 'node')} down` : text,
  );
}

/** Durable queues that nobody has asked to mirror have "all their copies", but only one. @param {Paged<Queue>} thinnest */
function unmirrored({ items, total_count }) {
  const single = items.filter((queue) => queue.copies_wanted === 1);
  const durable = single.filter((queue) => queue.durable && !queue.exclusive).length;
  if (!durable) return null;
  const least = single.length === items.length && total_count > items.length ? 'At least ' : '';
  return h(
    'li',
    h('a', { href: `${address('queues')}?sort=copies_wanted` }, least + count(durable, 'durable queue')),
    durable === 1
      ? ' has no mirror, so it is down whenever its node is.'
      : ' have no mirror, so each is down whenever its node is.',
    may('policymaker') && [' ', link('Add a policy', 'policies', 'new'), ' for more copies.'],
  );
}

function nodeTroubles() {
  return state.nodes.flatMap((node) => {
    const resource = (node.mem_alarm && 'memory') || (node.disk_free_alarm && 'disk space');
    if (!node.running) return [h('li', `Node ${node.name} is down.`)];
    return resource ? [h('li', `Node ${node.name} is low on ${resource}, so publishers are blocked.`)] : [];
  });
}

/** @param {Safety} safety */
export function safetyView({ worst, thinnest }) {
  if (state.isStale)
    return h(
      'section.safety.warn',
      { 'aria-label': 'Safety' },
      h('h2', 'Whether the queues have their copies is not known right now.'),
    );
  const lacking = worst.items.filter((queue) => queue.copies_missing > 0 || queue.state === 'down');
  const down = lacking.filter((queue) => queue.state === 'down');
  // The cluster's counts go beyond this page of the list, and include the unlisted queues of delayed exchanges.
  const isFull = lacking.length === MOST_COUNTED;
  const short = Math.max(lacking.length, state.cluster?.short_of_copies ?? 0);
  const [tone, text] = verdict(Math.max(down.length, state.cluster?.down ?? 0), short);
  const unlisted = isFull ? 0 : Math.min(short - lacking.length, (state.cluster?.queues ?? 0) - worst.total_count);
  const unnamed = (isFull ? short : lacking.length) - MOST_NAMED;
  const named = [...new Set([...down.toReversed(), ...lacking.toReversed()])].slice(0, MOST_NAMED);
  const troubles = nodeTroubles();
  return h(
    'section.safety',
    { class: tone === 'good' && troubles.length ? 'warn' : tone, 'aria-label': 'Safety' },
    h(
      'h2',
      { 'aria-live': 'polite' },
      worst.total_count ? `${isFull && !state.cluster ? 'At least ' : ''}${text}.` : 'There are no queues yet.',
    ),
    h(
      'ul',
      troubles,
      named.map((queue) => h('li', placedQueueLink(queue), ` ${shortfall(queue)}.`)),
      unlisted > 0 &&
        h('li', `That includes ${count(unlisted, 'queue')} in which a delayed exchange keeps its messages.`),
      unnamed > 0 && h('li', h('a', { href: `${address('queues')}?sort=-copies_missing` }, `${number(unnamed)} more`)),
      unmirrored(thinnest),
      !worst.total_count && h('li', 'Connect a client, or add one under ', link('Queues', 'queues'), '.'),
    ),
  );
}
