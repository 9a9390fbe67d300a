// Permissions and limits, which belong to a user's page as much as to a vhost's.

import { get, path, put, remove } from '../core/api.js';
import { h } from '../core/dom.js';
import { number } from '../core/format.js';
import { ask, confirm } from './dialog.js';
import { button, card, empty, facts, link, muted } from './elements.js';
import { input, select } from './fields.js';
import { table } from './table.js';

/** @import { Permission } from '../core/types.js' */
/** @typedef {'user' | 'vhost'} Side */
/** @typedef {{side: Side, name: string, permissions: Permission[], topics: Permission[], limits: Record<string, number>}} Access */

const LIMITS = {
  user: { 'max-connections': 'Connections', 'max-channels': 'Channels' },
  vhost: { 'max-connections': 'Connections', 'max-queues': 'Queues' },
};

/** @param {Side} side @param {string} name @returns {Promise<Access>} */
export async function loadAccess(side, name) {
  const [permissions, topics, limits] = await Promise.all(
    [path`${side}s/${name}/permissions`, path`${side}s/${name}/topic-permissions`, path`${side}-limits/${name}`].map(
      get,
    ),
  );
  return { side, name, permissions, topics, limits: limits[0]?.value ?? {} };
}

/** @param {Side} side @returns {Side} */
const opposite = (side) => (side === 'user' ? 'vhost' : 'user');
const TITLES = { user: 'User', vhost: 'Vhost' };

/** @param {Access} access @param {boolean} isTopic @param {Permission} [old] */
async function askToGrant({ side, name }, isTopic, old) {
  const other = opposite(side);
  /** @type {{name: string}[]} */
  const choices = old ? [{ name: old[other] }] : await get(`${other}s?columns=name`);
  ask({
    title: `${isTopic ? 'Topic permissions' : 'Permissions'} for ${side} ${name}`,
    body: () => [
      select(
        TITLES[other],
        other,
        choices.map((choice) => choice.name),
      ),
      isTopic
        ? input('Exchange', 'exchange', { required: true, value: old?.exchange, readonly: Boolean(old) })
        : input('Configure', 'configure', { value: old?.configure ?? '.*' }),
      input('Write', 'write', { value: old?.write ?? '.*' }),
      input(
        'Read',
        'read',
        { value: old?.read ?? '.*' },
        `Each is a regular expression for ${isTopic ? 'routing keys' : 'names of queues and exchanges'}. .* allows all, and ^$ none.`,
      ),
    ],
    action: 'Save',
    submit: ({ user = name, vhost = name, ...rights }) =>
      put(path`${isTopic ? 'topic-permissions' : 'permissions'}/${vhost}/${user}`, rights),
    done: 'The permissions are saved.',
  });
}

/** @param {Permission} permission */
function askToRevoke({ user, vhost, exchange }) {
  const isTopic = exchange !== undefined;
  confirm(
    'Remove these permissions?',
    isTopic
      ? `${user} will be free to use any routing key with ${exchange} in ${vhost}.`
      : `${user} will no longer be able to use the vhost ${vhost}.`,
    'Remove',
    () => remove(isTopic ? path`topic-permissions/${vhost}/${user}/${exchange}` : path`permissions/${vhost}/${user}`),
    'The permissions are removed.',
  );
}

/** @param {string | undefined} text */
const pattern = (text) => (text ? h('code', text) : muted('nothing'));

/** @param {Access} access @param {boolean} isTopic */
function permissionCard(access, isTopic) {
  const other = opposite(access.side);
  return card(
    isTopic ? 'Topic permissions' : 'Permissions',
    table(
      [
        { title: TITLES[other], cell: (row) => link(row[other], `${other}s`, row[other]) },
        isTopic
          ? { title: 'Exchange', cell: (row) => row.exchange }
          : { title: 'Configure', cell: (row) => pattern(row.configure) },
        { title: 'Write', cell: (row) => pattern(row.write) },
        { title: 'Read', cell: (row) => pattern(row.read) },
        {
          title: '',
          kind: 'number',
          cell: (row) => [
            button('Edit', () => askToGrant(access, isTopic, row), 'small'),
            ' ',
            button('Remove', () => askToRevoke(row), 'small'),
          ],
        },
      ],
      isTopic ? access.topics : access.permissions,
      isTopic
        ? empty(
            'No topic permissions',
            'Any routing key is allowed. Grant some to restrict the keys for a topic exchange.',
          )
        : empty('No permissions', 'Grant some, or no client can connect.'),
    ),
    button('Grant', () => askToGrant(access, isTopic), 'small'),
  );
}

/** @param {Access} access */
function askForLimits({ side, name, limits }) {
  ask({
    title: `Limits for ${side} ${name}`,
    body: () =>
      Object.entries(LIMITS[side]).map(([limit, label]) =>
        input(label, limit, {
          type: 'number',
          min: 0,
          placeholder: 'no limit',
          value: limits[limit] >= 0 && limits[limit],
        }),
      ),
    action: 'Save',
    async submit(values) {
      for (const [limit, value] of Object.entries(values)) {
        const target = path`${side}-limits/${name}/${limit}`;
        if (value) await put(target, { value: Number(value) });
        else if (limit in limits) await remove(target);
      }
    },
    done: 'The limits are saved.',
  });
}

/** @param {Access} access */
export function accessCards(access) {
  const limits = Object.entries(LIMITS[access.side]).map(([limit, label]) => [
    label,
    access.limits[limit] >= 0 ? number(access.limits[limit]) : muted('no limit'),
  ]);
  return [
    permissionCard(access, false),
    permissionCard(access, true),
    card(
      'Limits',
      facts(Object.fromEntries(limits)),
      button('Set limits', () => askForLimits(access), 'small'),
    ),
  ];
}
