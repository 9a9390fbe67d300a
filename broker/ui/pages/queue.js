import { get, path, post, remove } from '../core/api.js';
import { h } from '../core/dom.js';
import { bytes, count, duration, number } from '../core/format.js';
import { address, go, parameter } from '../core/route.js';
import { may } from '../core/state.js';
import { askToBind, incomingTable } from '../parts/bindings.js';
import { Browser, browsingFilter } from '../parts/browser.js';
import { depthChart, rateChart } from '../parts/chart.js';
import { consumerTable } from '../parts/clients.js';
import { awaitsSync, copiesBadge, copyMark, shortfall } from '../parts/copies.js';
import { ask, confirm, tell } from '../parts/dialog.js';
import {
  badge,
  button,
  card,
  empty,
  facts,
  figures,
  flags,
  heading,
  link,
  muted,
  notice,
  pairs,
} from '../parts/elements.js';
import { select } from '../parts/fields.js';
import { sortedNodes } from '../parts/nodes.js';
import { askToPublish } from '../parts/publish.js';
import { table } from '../parts/table.js';
import { askToTransfer } from '../parts/transfer.js';
import { policyLink } from './policies.js';

/** @import { Binding, Page, Queue, QueueDetails } from '../core/types.js' */

/** @param {import('../core/types.js').Named} queue */
const target = ({ vhost, name }) => path`queues/${vhost}/${name}`;
/** @param {Queue} queue @param {object} order */
const act = (queue, order) => post(`${target(queue)}/actions`, order);

/** @param {Queue} queue */
function askToPurge(queue) {
  confirm(
    `Purge ${queue.name}?`,
    `This deletes its ready messages (${number(queue.messages_ready)} now) from every copy, whatever filter is shown. It cannot be undone.`,
    'Purge',
    () => remove(`${target(queue)}/contents`),
    'The queue is purged.',
  );
}

/** @param {Queue} queue */
function askToDelete(queue) {
  const contents = queue.messages === undefined ? 'all its messages' : `its ${count(queue.messages, 'message')}`;
  const submit = () => remove(target(queue)).then(() => go('queues'));
  confirm(
    `Delete ${queue.name}?`,
    `This deletes the queue, its bindings and ${contents}, and cancels its consumers. It cannot be undone.`,
    'Delete',
    submit,
    'The queue is deleted.',
  );
}

/** @param {Queue} queue */
async function askToPromote(queue) {
  const { node, missing } = await act(queue, { action: 'promote' });
  confirm(
    `Force ${node} to lead ${queue.name}?`,
    [
      h('p', 'Confirmed messages may be lost. If the old leader can be started, do that instead.'),
      notice('warn', missing),
    ],
    'Force promotion',
    () => act(queue, { action: 'promote', force: true }),
    `${node} leads the queue.`,
  );
}

/** @param {Queue} queue */
function askForLeader(queue) {
  const nodes = sortedNodes().filter((node) => node.running && !node.witness && node.name !== queue.node);
  if (!nodes.length) return tell('No other node is up to lead it. Start one first.', true);
  return ask({
    title: `Change the leader of ${queue.name}`,
    body: () => [
      h('p', 'The queue keeps serving. A node that has no copy yet is filled first.'),
      select(
        'New leader',
        'node',
        nodes.map((node) => node.name),
      ),
    ],
    action: 'Change leader',
    submit: ({ node }) => act(queue, { action: 'move', node }),
    done: 'The queue is moving.',
  });
}

/** @param {Queue} queue */
function copiesCard(queue) {
  const isUp = queue.state !== 'down';
  const sync = () => act(queue, { action: 'sync' }).then(() => tell('The mirrors are syncing.'));
  return card(
    'Copies',
    [
      table(
        [
          { title: 'Node', cell: (copy) => copy.node },
          { title: 'Role', kind: 'place', cell: (copy) => copyMark(copy) },
          {
            title: 'Holds',
            cell: (copy) =>
              muted(
                copy.in_sync
                  ? 'every confirmed message'
                  : copy.lacking
                    ? `all but ${count(copy.lacking, 'message')}`
                    : 'perhaps not every message',
              ),
          },
        ],
        queue.copies,
      ),
      queue.moving_to && h('p.more', `It is moving to ${queue.moving_to}.`),
      queue.copies_wanted === 1 &&
        !queue.exclusive &&
        h('p.more', 'With no mirror, it is down whenever its node is. A policy with ha-mode adds copies.'),
    ],
    isUp && queue.copies.some(awaitsSync) && button('Sync now', sync, 'small primary'),
    isUp && may('administrator') && !queue.exclusive && button('Change leader', () => askForLeader(queue), 'small'),
  );
}

/** @param {QueueDetails} queue */
function policyCard({ vhost, matching_policies, effective_policy_definition, arguments: own }) {
  const named = (/** @type {boolean} */ applies) => {
    const policies = matching_policies.filter((policy) => policy.applies === applies);
    return (
      policies.length > 0 &&
      h(
        'span.pairs',
        policies.map((policy) =>
          h('span', policyLink({ ...policy, vhost }, policy.operator), policy.operator && [' ', badge('operator')]),
        ),
      )
    );
  };
  return card(
    'Policy in effect',
    facts({
      Policy: named(true) || [muted('None matches. '), may('policymaker') && link('Add one', 'policies', 'new')],
      Settings: Object.keys(effective_policy_definition).length > 0 && pairs(effective_policy_definition),
      Outranked: named(false),
      'Own arguments': Object.keys(own).length > 0 ? pairs(own) : muted('none'),
    }),
  );
}

/** @param {Queue} queue */
function troubles(queue) {
  const isDown = queue.state === 'down';
  const force =
    isDown &&
    !queue.copies[0].up &&
    may('administrator') &&
    button('Force promotion', () => askToPromote(queue), 'small danger');
  return h(
    'div.problem',
    (isDown || queue.copies_missing > 0) &&
      notice(
        isDown ? 'bad' : 'warn',
        `This queue ${shortfall(queue)}. `,
        isDown && `It is back as soon as ${queue.node} is. `,
        force,
      ),
    Boolean(queue.messages_damaged) &&
      notice(
        'bad',
        `The leader’s disk has damaged ${count(queue.messages_damaged ?? 0, 'message')}. They are fetched from another copy once one is in reach.`,
      ),
  );
}

/** @param {Queue} queue */
const queueFigures = (queue) =>
  figures({
    Ready: number(queue.messages_ready),
    Unacked: number(queue.messages_unacknowledged),
    Delayed: Boolean(queue.messages_delayed) && number(queue.messages_delayed),
    Size: bytes(queue.message_bytes),
    'Oldest message': duration(queue.oldest_message_age_ms),
    'Empty in':
      queue.messages && typeof queue.seconds_to_drain !== 'number'
        ? muted('not draining')
        : duration(queue.messages ? Number(queue.seconds_to_drain) * 1000 : null),
    Consumers: number(queue.consumers),
  });

const isBrowsing = () => parameter('tab') === 'messages';

/** @param {string} vhost @param {string} name @returns {Page} */
export function queuePage(vhost, name) {
  const [rates, depth, browser] = [rateChart(), depthChart(), new Browser({ vhost, name })];

  async function load() {
    if (!isBrowsing()) browser.forget();
    const own = target({ vhost, name });
    const data = await Promise.all([get(own), get(`${own}/bindings`), isBrowsing() && browser.load()]);
    rates.record(data[0].message_stats);
    depth.record(data[0]);
    return data;
  }

  /** @param {[QueueDetails, Binding[]]} data */
  function view([queue, bindings]) {
    const here = address('queues', vhost, name);
    const kind = flags({
      [queue.type]: true,
      durable: queue.durable,
      transient: !queue.durable,
      exclusive: queue.exclusive,
      'auto-delete': queue.auto_delete,
    });
    return [
      heading(
        name,
        [link('Queue', 'queues'), ` in vhost ${vhost} `, copiesBadge(queue, ' copies'), ' ', kind],
        button('Publish', () => askToPublish(vhost, '', name)),
        button('Move', () => askToTransfer(queue, 'move', browsingFilter())),
        button('Redrive', () => askToTransfer(queue, 'redrive', browsingFilter())),
        button('Purge', () => askToPurge(queue), 'danger'),
        button('Delete', () => askToDelete(queue), 'danger'),
      ),
      troubles(queue),
      queueFigures(queue),
      h(
        'nav.tabs',
        { 'aria-label': 'Views' },
        h('a', { href: here, 'aria-current': !isBrowsing() && 'page' }, 'Summary'),
        h('a', { href: `${here}?tab=messages`, 'aria-current': isBrowsing() && 'page' }, 'Messages'),
      ),
      isBrowsing()
        ? browser.view()
        : h(
            'div.columns',
            rates.view(),
            depth.view(),
            copiesCard(queue),
            policyCard(queue),
            card(
              'Consumers',
              consumerTable(
                queue.consumer_details,
                'channel',
                empty('No consumers', 'Messages wait here until a client subscribes.'),
              ),
            ),
            card(
              'Bindings',
              incomingTable(bindings),
              button('Add a binding', () => askToBind(vhost, { destination: name }), 'small'),
            ),
          ),
    ];
  }

  return { title: name, load, view };
}
