// A node's health at a glance.

import { h } from '../core/dom.js';
import { bytes, duration, number } from '../core/format.js';
import { state } from '../core/state.js';
import { badge, facts, muted } from './elements.js';

/** @import { Child } from '../core/dom.js' */
/** @import { ClusterNode } from '../core/types.js' */

/** @param {ClusterNode} node @returns {[string, import('./elements.js').Tone]} */
function condition(node) {
  if (!node.running) return ['down', 'bad'];
  if (node.uptime === undefined) return ['not answering', 'warn'];
  if (node.mem_alarm) return ['memory alarm', 'bad'];
  if (node.disk_free_alarm) return ['disk alarm', 'bad'];
  return node.being_drained ? ['drained', 'warn'] : ['running', 'good'];
}

export const sortedNodes = () =>
  state.nodes.toSorted((left, right) => left.name.localeCompare(right.name, 'en', { numeric: true }));

/** @param {ClusterNode} node @param {(node: ClusterNode) => Child} [footer] */
function nodeCard(node, footer) {
  const [word, tone] = condition(node);
  const share = state.cluster?.nodes.find(({ name }) => name === node.name);
  return h(
    'section.card.node',
    { key: node.name, class: `is-${tone}`, 'aria-label': `Node ${node.name}` },
    h(
      'header',
      h('h3', node.name),
      h(
        'span.pairs',
        node.metadata_leader && badge('Raft leader', 'info'),
        node.witness && badge('witness'),
        node.zone && badge(node.zone),
        badge(word, tone),
      ),
    ),
    node.uptime === undefined
      ? h(
          'p.more',
          `Nothing is heard from ${node.cluster_address}. Check its process and its network. It rejoins by itself.`,
        )
      : facts({
          Queues: share && [`leads ${number(share.leads)}`, muted(`, holds ${number(share.copies)}`)],
          Connections: number(node.connections),
          Memory: [bytes(node.mem_used), muted(` of ${bytes(node.mem_limit)}`)],
          'Free disk': bytes(node.disk_free),
          Uptime: duration(node.uptime),
        }),
    footer?.(node),
  );
}

/** @param {(node: ClusterNode) => Child} [footer] */
export const nodeCards = (footer) =>
  h(
    'div.nodes',
    sortedNodes().map((node) => nodeCard(node, footer)),
  );

/** Links to this page on the other nodes, as last seen. */
export function otherNodeLinks() {
  return sortedNodes().flatMap((node) => {
    const listener = node.listeners?.find(({ protocol }) => protocol === 'https' || protocol === 'http');
    if (!listener || node.name === state.overview?.node) return [];
    const { protocol, ip_address, port } = listener;
    const bound = ip_address.includes(':') ? `[${ip_address}]` : ip_address;
    const host = ['0.0.0.0', '[::]'].includes(bound) ? node.cluster_address.replace(/:\d+$/, '') : bound;
    return [h('a.button.small', { href: `${protocol}://${host}:${port}/${location.hash}` }, `Open ${node.name}`)];
  });
}
