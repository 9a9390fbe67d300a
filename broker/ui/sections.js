// The table of pages.

import { may } from './core/state.js';
import { channelPage, channelsPage } from './pages/channels.js';
import { clusterPage } from './pages/cluster.js';
import { connectionPage, connectionsPage } from './pages/connections.js';
import { definitionsPage } from './pages/definitions.js';
import { exchangePage } from './pages/exchange.js';
import { exchangesPage } from './pages/exchanges.js';
import { overviewPage } from './pages/overview.js';
import { policiesPage } from './pages/policies.js';
import { policyPage } from './pages/policy.js';
import { queuePage } from './pages/queue.js';
import { queuesPage } from './pages/queues.js';
import { userPage, usersPage } from './pages/users.js';
import { vhostPage, vhostsPage } from './pages/vhosts.js';
import { empty, link } from './parts/elements.js';

/** @import { Page } from './core/types.js' */
/**
 * `pages` goes by the number of names that follow the section in the address. `key` is its shortcut.
 * @typedef {{step: string, title: string, key: string, role?: Parameters<typeof may>[0],
 *   pages: Record<number, (...names: string[]) => Page>}} Section
 */

/** @type {Section[]} */
export const SECTIONS = [
  { step: '', title: 'Overview', key: 'o', pages: { 0: overviewPage } },
  { step: 'cluster', title: 'Cluster', key: 'c', role: 'monitoring', pages: { 0: clusterPage } },
  { step: 'queues', title: 'Queues', key: 'q', pages: { 0: queuesPage, 2: queuePage } },
  { step: 'exchanges', title: 'Exchanges', key: 'e', pages: { 0: exchangesPage, 2: exchangePage } },
  { step: 'connections', title: 'Connections', key: 'n', pages: { 0: connectionsPage, 1: connectionPage } },
  { step: 'channels', title: 'Channels', key: 'h', pages: { 0: channelsPage, 1: channelPage } },
  { step: 'policies', title: 'Policies', key: 'p', pages: { 0: policiesPage, 1: () => policyPage(), 2: policyPage } },
  { step: 'users', title: 'Users', key: 'u', role: 'administrator', pages: { 0: usersPage, 1: userPage } },
  { step: 'vhosts', title: 'Vhosts', key: 'v', role: 'administrator', pages: { 0: vhostsPage, 1: vhostPage } },
  { step: 'definitions', title: 'Definitions', key: 'd', role: 'administrator', pages: { 0: definitionsPage } },
];

export const allowedSections = () => SECTIONS.filter(({ role }) => !role || may(role));

/** @param {string} title @param {string} advice @returns {Page} */
const deadEnd = (title, advice) => ({
  title,
  load: async () => null,
  view: () => empty(title, advice, ' Or go to the ', link('overview', ''), '.'),
});

/** @param {string[]} steps */
export function openPage([step, ...names]) {
  const section = SECTIONS.find((known) => known.step === step);
  const open = section?.pages[names.length];
  if (!open) return deadEnd('There is no such page', 'Check that the link is whole.');
  if (section.role && !may(section.role))
    return deadEnd(`This page needs the ${section.role} tag`, 'Ask an administrator for it.');
  return open(...names);
}
