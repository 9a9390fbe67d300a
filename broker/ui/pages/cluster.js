import { ApiError, get, path, post } from '../core/api.js';
import { h } from '../core/dom.js';
import { count, time } from '../core/format.js';
import { may, state } from '../core/state.js';
import { COPY_COLUMNS, copiesBadge, copyMark } from '../parts/copies.js';
import { ask, confirm, tell } from '../parts/dialog.js';
import { badge, button, card, empty, heading, link, muted, notice, placedQueueLink } from '../parts/elements.js';
import { nodeCards, sortedNodes } from '../parts/nodes.js';
import { listView, loadList, PAGE_SIZE, shortTable } from '../parts/table.js';

/** @import { ClusterEvent, ClusterNode, Named, Page, Paged, Queue } from '../core/types.js' */
/** @typedef {{status: string, reason?: string, note?: string}} Verdict */

const MOST_EVENTS = 30;

/** @type {Record<string, [string, (node: string, queues: string) => string]>} */
const EVENTS = {
  node_down: ['bad', (node) => `${node} went down`],
  node_up: ['good', (node) => `${node} came up`],
  node_draining: ['warn', (node) => `${node} began to drain`],
  node_revived: ['good', (node) => `${node} was revived`],
  node_removed: ['warn', (node) => `${node} left the cluster`],
  failover: ['warn', (node, queues) => `${queues} failed over to ${node}`],
  forced_promotion: ['bad', (node, queues) => `${node} was forced to lead ${queues}`],
  hand_over: ['info', (node, queues) => `${node} was handed ${queues}`],
  mirror_in_sync: ['good', (node, queues) => `${node} came in sync for ${queues}`],
};

/** A "no" comes as an error. @param {string} node @returns {Promise<Verdict>} */
const loadVerdict = (node) =>
  get(path`nodes/${node}/safe-to-stop`).catch((error) => {
    if (error instanceof ApiError && error.body?.status) return error.body;
    throw error;
  });

async function load() {
  /** @type {import('../core/types.js').Cluster} */
  const { nodes, queues, short_of_copies } = await get('cluster');
  // Rows keep their places while the cluster heals, unless that could hide trouble on a later page.
  const order = queues > PAGE_SIZE && short_of_copies ? '-copies_missing' : '';
  const verdicts = Promise.all(nodes.map(async ({ name }) => /** @type {const} */ ([name, await loadVerdict(name)])));
  return Promise.all([
    loadList('queues', COPY_COLUMNS, order),
    get('cluster/events'),
    verdicts.then((entries) => new Map(entries)),
  ]);
}

/** @param {string} node @param {Verdict | undefined} verdict */
function askToDrain(node, verdict) {
  confirm(
    `Drain ${node}?`,
    [
      h(
        'p',
        'It closes its clients’ connections, takes no new ones, and hands the queues that it leads to their mirrors. Revive undoes this.',
      ),
      verdict?.reason && notice('warn', `Do not stop it yet: ${verdict.reason}.`),
      verdict?.note && notice('warn', `Queues ${verdict.note}.`),
    ],
    'Drain',
    () => post(path`nodes/${node}/drain`),
    `${node} is draining.`,
  );
}

/** @param {string} node */
async function revive(node) {
  await post(path`nodes/${node}/revive`);
  tell(`${node} takes clients again. Rebalance to give it queues to lead.`);
}

/** @param {ClusterNode} node @param {Verdict | undefined} verdict */
function nodeFooter({ name, running, being_drained }, verdict) {
  if (!running || !verdict) return null;
  const [answer, why] = verdict.reason
    ? ['Not safe to stop', `Not safe to stop: ${verdict.reason}.`]
    : verdict.note
      ? ['Has unmirrored queues', `Queues ${verdict.note}.`]
      : ['Safe to stop'];
  return h(
    'footer',
    why ? h('details', h('summary', badge(answer, verdict.reason ? 'bad' : 'warn')), why) : badge(answer, 'good'),
    may('administrator') &&
      (being_drained
        ? button('Revive', () => revive(name), 'small')
        : button('Drain', () => askToDrain(name, verdict), 'small')),
  );
}

/** @param {string[]} nodes */
const placement = ([leader, ...mirrors]) => [
  h('strong', leader),
  mirrors.length > 0 && muted(` + ${mirrors.join(', ')}`),
];

async function askToRebalance() {
  /** @type {{moves: (Named & {from: string[], to: string[]})[]}} */
  const { moves } = await post('rebalance/queues?dry_run=true');
  if (!moves.length) return tell('The queues are spread as evenly as they can be. Nothing needs to move.');
  return ask({
    title: `Move ${count(moves.length, 'queue')}?`,
    body: () => [
      h('p', 'Each keeps serving while it moves. The leader is named first.'),
      shortTable(
        [
          { title: 'Queue', cell: placedQueueLink },
          { title: 'From', cell: (move) => placement(move.from) },
          { title: 'To', cell: (move) => placement(move.to) },
        ],
        moves,
      ),
    ],
    action: 'Rebalance',
    submit: async () => `Moving ${count((await post('rebalance/queues')).moves.length, 'queue')}.`,
  });
}

/** @param {ClusterNode} node @returns {import('../parts/table.js').Column<Queue>} */
const nodeColumn = ({ name, running }) => ({
  title: running ? name : `${name} (down)`,
  kind: running ? 'place' : 'place down',
  cell: (queue) => [
    queue.copies.filter((copy) => copy.node === name).map(copyMark),
    queue.moving_to === name && badge('will lead', 'info'),
  ],
});

/** @param {ClusterEvent} event */
function eventView({ at_ms, kind, node, queues }) {
  const [tone, say] = EVENTS[kind] ?? ['info', () => `${kind} on ${node}`];
  return h('li', { class: tone }, h('span', say(node, count(queues, 'queue'))), h('time', time(at_ms)));
}

/** @param {number} queues */
function subtitle(queues) {
  const { syncing = 0, moving = 0 } = state.cluster ?? {};
  const up = state.nodes.filter((node) => node.running).length;
  return [
    `${up} of ${count(state.nodes.length, 'node')} up`,
    count(queues, 'queue'),
    syncing && `${syncing} syncing`,
    moving && `${moving} moving`,
  ]
    .filter(Boolean)
    .join(' · ');
}

/** @param {[Paged<Queue>, ClusterEvent[], Map<string, Verdict>]} data */
const view = ([list, events, verdicts]) => [
  heading('Cluster', subtitle(list.total_count), may('administrator') && button('Rebalance', askToRebalance)),
  nodeCards((node) => nodeFooter(node, verdicts.get(node.name))),
  h(
    'div.columns.with-side',
    card(
      'Where the queues are',
      listView({
        noun: 'queues',
        list,
        columns: [
          { title: 'Queue', sort: 'name', cell: placedQueueLink },
          { title: 'Copies', sort: 'copies_missing', kind: 'number wide', cell: copiesBadge },
          ...sortedNodes()
            .filter((node) => !node.witness)
            .map(nodeColumn),
        ],
        advice: ['Add one under ', link('Queues', 'queues'), ', and its copies show here.'],
      }),
    ),
    card(
      'Recent events',
      events.length
        ? h('ol.events', events.slice(0, MOST_EVENTS).map(eventView))
        : empty('All quiet', 'Failovers, syncs and drains since this node started show here.'),
    ),
  ),
];

/** @returns {Page} */
export const clusterPage = () => ({ title: 'Cluster', load, view });
