import { get, logIn, path, put, remove } from '../core/api.js';
import { h } from '../core/dom.js';
import { count } from '../core/format.js';
import { go } from '../core/route.js';
import { state } from '../core/state.js';
import { accessCards, loadAccess } from '../parts/access.js';
import { ask, confirm } from '../parts/dialog.js';
import { badge, button, heading, link, muted, notice, pairs } from '../parts/elements.js';
import { checkbox, input } from '../parts/fields.js';
import { listView, loadList } from '../parts/table.js';

/** @import { Page, Paged, Permission, User } from '../core/types.js' */

const TAGS = {
  management: 'management: sees its own vhosts here',
  policymaker: 'policymaker: also sets their policies',
  monitoring: 'monitoring: sees all vhosts and the cluster',
  administrator: 'administrator: manages everything',
};

/** @param {User} user */
const tagBadges = ({ tags, password_hash }) =>
  h(
    'span.pairs',
    tags.map((tag) => badge(tag)),
    !tags.length && muted('AMQP only'),
    !password_hash && badge('no password', 'warn'),
  );

/** @param {User} [old] */
function askForUser(old) {
  const isSelf = old?.name === state.user?.name;
  // Tags of the operator's own are offered too, so that they are kept.
  const choices = { ...Object.fromEntries((old?.tags ?? []).map((tag) => [tag, tag])), ...TAGS };
  ask({
    title: old ? `Edit ${old.name}` : 'Add a user',
    body: () => [
      !old && input('Name', 'name', { required: true }),
      input(
        old ? 'New password' : 'Password',
        'password',
        { type: 'password', autocomplete: 'new-password', required: !old },
        old && 'Leave it empty to keep the password.',
      ),
      input('Password again', 'again', { type: 'password', autocomplete: 'new-password' }),
      h(
        'fieldset',
        h('legend', 'Tags'),
        Object.entries(choices).map(([tag, label]) => checkbox(label, `tag ${tag}`, old?.tags.includes(tag))),
      ),
      isSelf && notice('warn', 'This is you. Without the administrator tag you cannot come back to this page.'),
    ],
    action: old ? 'Save' : 'Add user',
    async submit({ name = old?.name ?? '', password, again, ...values }) {
      if (password !== again) throw new Error('The two passwords differ. Type them again.');
      const tags = Object.keys(choices).filter((tag) => values[`tag ${tag}`]);
      const secret = password
        ? { password }
        : { password_hash: old?.password_hash, hashing_algorithm: old?.hashing_algorithm };
      await put(path`users/${name}` + (old ? '' : '?replace=false'), { tags, ...secret });
      if (isSelf && password) await logIn(name, password);
      go('users', name);
    },
    done: old ? 'The user is saved.' : 'The user is added. Now grant it permissions in a vhost.',
  });
}

/** @param {[Paged<User>, Permission[]]} data */
function listOf([list, permissions]) {
  const vhostsOf = (/** @type {User} */ user) =>
    permissions
      .filter((granted) => granted.user === user.name)
      .map((granted) => granted.vhost)
      .join(', ');
  return [
    heading(
      'Users',
      count(list.total_count, 'user'),
      button('Add a user', () => askForUser(), 'primary'),
    ),
    h(
      'section.card',
      listView({
        noun: 'users',
        list,
        columns: [
          { title: 'Name', sort: 'name', cell: ({ name }) => link(name, 'users', name) },
          { title: 'Tags', cell: tagBadges },
          { title: 'Vhosts', cell: (user) => vhostsOf(user) || badge('no access', 'warn') },
          { title: 'Limits', kind: 'wide', cell: (user) => pairs(user.limits ?? {}) },
        ],
        advice: 'Add one.',
      }),
    ),
  ];
}

/** @returns {Page} */
export const usersPage = () => ({
  title: 'Users',
  load: () => Promise.all([loadList('users'), get('permissions')]),
  view: listOf,
});

/** @param {string} name */
function askToDelete(name) {
  const consequence = [
    'Its permissions go, and its connections are closed.',
    name === state.user?.name && notice('warn', 'This is you. You will be logged out.'),
  ];
  confirm(
    `Delete the user ${name}?`,
    consequence,
    'Delete',
    () => remove(path`users/${name}`).then(() => go('users')),
    'The user is deleted.',
  );
}

/** @param {[User, import('../parts/access.js').Access]} data */
const detailsOf = ([user, access]) => [
  heading(
    user.name,
    [link('User', 'users'), ' · ', tagBadges(user)],
    button('Edit', () => askForUser(user)),
    button('Delete', () => askToDelete(user.name), 'danger'),
  ),
  accessCards(access),
];

/** @param {string} name @returns {Page} */
export const userPage = (name) => ({
  title: name,
  load: () => Promise.all([get(path`users/${name}`), loadAccess('user', name)]),
  view: detailsOf,
});
