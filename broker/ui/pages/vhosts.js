import { get, path, put, remove, requireAbsent, search } from '../core/api.js';
import { h } from '../core/dom.js';
import { count, number, rate, rateOf } from '../core/format.js';
import { address, go } from '../core/route.js';
import { accessCards, loadAccess } from '../parts/access.js';
import { ask } from '../parts/dialog.js';
import { badge, button, figures, heading, link, muted } from '../parts/elements.js';
import { input, select } from '../parts/fields.js';
import { listView, loadList } from '../parts/table.js';

/** @import { Page, Paged, Vhost } from '../core/types.js' */

/** @param {Vhost} [old] */
function askForVhost(old) {
  ask({
    title: old ? `Edit ${old.name}` : 'Add a vhost',
    body: () => [
      !old && input('Name', 'name', { required: true }),
      input('Description', 'description', { value: old?.description }),
      input('Tags', 'tags', { value: old?.tags.join(', ') }, 'With commas between them.'),
      select('Default queue type', 'default_queue_type', ['classic', 'quorum'], old?.default_queue_type),
    ],
    action: old ? 'Save' : 'Add vhost',
    async submit({ name = old?.name ?? '', ...details }) {
      if (!old) await requireAbsent(path`vhosts/${name}`, `The vhost ${name}`);
      await put(path`vhosts/${name}`, details);
      go('vhosts', name);
    },
    done: 'The vhost is saved.',
  });
}

/** @param {Paged<Vhost>} list */
const listOf = (list) => [
  heading(
    'Vhosts',
    count(list.total_count, 'vhost'),
    button('Add a vhost', () => askForVhost(), 'primary'),
  ),
  h(
    'section.card',
    listView({
      noun: 'vhosts',
      list,
      columns: [
        { title: 'Name', sort: 'name', cell: ({ name }) => link(name, 'vhosts', name) },
        { title: 'Description', kind: 'wide', cell: (vhost) => muted(vhost.description) },
        { title: 'Ready', sort: 'messages_ready', kind: 'number', cell: (vhost) => number(vhost.messages_ready) },
        {
          title: 'Unacked',
          sort: 'messages_unacknowledged',
          kind: 'number',
          cell: (vhost) => number(vhost.messages_unacknowledged),
        },
        {
          title: 'In',
          sort: 'message_stats.publish_details.rate',
          kind: 'number wide',
          cell: (vhost) => rate(rateOf(vhost.message_stats, 'publish')),
        },
        {
          title: 'Out',
          sort: 'message_stats.deliver_get_details.rate',
          kind: 'number wide',
          cell: (vhost) => rate(rateOf(vhost.message_stats, 'deliver_get')),
        },
      ],
      advice: 'Add one, since every queue and exchange lives in a vhost.',
    }),
  ),
];

/** @returns {Page} */
export const vhostsPage = () => ({ title: 'Vhosts', load: () => loadList('vhosts'), view: listOf });

/** @param {Vhost} vhost @param {number} queues */
function askToDelete({ name, messages = 0 }, queues) {
  ask({
    title: `Delete the vhost ${name}?`,
    body: () => [
      h(
        'p',
        `This deletes its ${count(queues, 'queue')} with ${count(messages, 'message')}, and its exchanges, policies and permissions. It cannot be undone.`,
      ),
      input('Type its name to go ahead', 'typed', { required: true }),
    ],
    action: 'Delete',
    danger: true,
    async submit({ typed }) {
      if (typed !== name) throw new Error(`That is not its name. Type "${name}".`);
      await remove(path`vhosts/${name}`);
      go('vhosts');
    },
    done: 'The vhost is deleted.',
  });
}

/** @param {[Vhost, import('../parts/access.js').Access, Paged<unknown>]} data */
const detailsOf = ([vhost, access, { total_count }]) => [
  heading(
    vhost.name,
    [
      link('Vhost', 'vhosts'),
      vhost.description && ` · ${vhost.description}`,
      vhost.tags.map((tag) => [' ', badge(tag)]),
    ],
    button('Edit', () => askForVhost(vhost)),
    button('Delete', () => askToDelete(vhost, total_count), 'danger'),
  ),
  figures({
    Queues: h('a', { href: address('queues') + search({ vhost: vhost.name }) }, number(total_count)),
    Ready: number(vhost.messages_ready),
    Unacked: number(vhost.messages_unacknowledged),
    'Default queue type': vhost.default_queue_type,
  }),
  accessCards(access),
];

/** @param {string} name @returns {Page} */
export const vhostPage = (name) => ({
  title: name,
  load: () =>
    Promise.all([
      get(path`vhosts/${name}`),
      loadAccess('vhost', name),
      get(path`queues/${name}?page=1&page_size=1&columns=name`),
    ]),
  view: detailsOf,
});
