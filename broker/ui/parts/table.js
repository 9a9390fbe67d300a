// Tables, and lists that the API searches, sorts and pages, so that their length costs the browser nothing.

import { ApiError, get, search } from '../core/api.js';
import { h } from '../core/dom.js';
import { number } from '../core/format.js';
import { addressWith, parameter, setParameters } from '../core/route.js';
import { state } from '../core/state.js';
import { button, empty, muted } from './elements.js';
import { options } from './fields.js';

/** @import { Child } from '../core/dom.js' */
/** @import { Paged } from '../core/types.js' */
/**
 * `kind` has classes: `number` is right-aligned, and `wide` is left out on a narrow screen.
 * @template T
 * @typedef {{title: string, cell: (row: T) => Child, sort?: string, kind?: string}} Column
 */

export const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 150;
const VHOSTS_KEPT_MS = 15_000;

/** @param {Column<never>} column */
function headerCell({ title, sort, kind }) {
  if (!sort) return h('th', { scope: 'col', class: kind }, title || h('span.unseen', 'Actions'));
  const order = { [sort]: 'ascending', [`-${sort}`]: 'descending' }[parameter('sort')];
  const descends = order ? order === 'ascending' : kind?.includes('number');
  const href = addressWith({ sort: descends ? `-${sort}` : sort, page: '' });
  return h('th', { scope: 'col', class: kind, 'aria-sort': order }, h('a', { href }, title));
}

/** @template {object} T @param {Column<T>[]} columns @param {T[]} rows @param {Child} [otherwise] in place of a table with no rows */
export function table(columns, rows, otherwise) {
  if (!rows.length) return otherwise;
  const body = rows.map((row) =>
    h(
      'tr',
      columns.map(({ cell, kind }) => h('td', { class: kind }, cell(row))),
    ),
  );
  return h('div.scroll', h('table', h('thead', h('tr', columns.map(headerCell))), h('tbody', body)));
}

/** For rows that come all at once. @template {object} T @param {Column<T>[]} columns @param {T[]} rows @param {Child} [otherwise] */
export function shortTable(columns, rows, otherwise, most = 100) {
  const rest = rows.length - most;
  return [table(columns, rows.slice(0, most), otherwise), rest > 0 && h('p.more', `and ${number(rest)} more`)];
}

/** The page of a list that the address asks for. @param {string} target @param {string} [columns] @param {string} [usualSort] */
export async function loadList(target, columns, usualSort = '') {
  const sort = parameter('sort') || usualSort;
  const query = {
    columns,
    name: parameter('q'),
    use_regex: Boolean(parameter('regex')),
    sort: sort.replace(/^-/, ''),
    sort_reverse: sort.startsWith('-'),
    page_size: PAGE_SIZE,
  };
  const load = (/** @type {number} */ page) => get(target + search({ ...query, page }));
  try {
    return await load(Math.max(1, Number.parseInt(parameter('page'), 10) || 1));
  } catch (error) {
    // The list has shrunk since the link was made.
    if (error instanceof ApiError && error.body?.error === 'page_out_of_range') return load(1);
    throw error;
  }
}

/** @type {{occasion: string, names: string[]}} */
let vhostNames = { occasion: '', names: [] };

/** The API surveys every node for this, which each key of a search should not wait for. */
export async function loadVhostNames() {
  const occasion = JSON.stringify([state.user?.name, state.actions, Math.floor(Date.now() / VHOSTS_KEPT_MS)]);
  if (occasion !== vhostNames.occasion) {
    /** @type {{name: string}[]} */
    const vhosts = await get('vhosts?columns=name');
    vhostNames = { occasion, names: vhosts.map(({ name }) => name) };
  }
  return vhostNames.names;
}

let typing = 0;

/** @param {{target: HTMLInputElement}} event */
function typed({ target }) {
  clearTimeout(typing);
  typing = setTimeout(() => target.isConnected && setParameters({ q: target.value, page: '' }), TYPING_PAUSE_MS);
}

/** @param {string} noun @param {string[]} vhosts */
function filters(noun, vhosts) {
  const [vhost, regex] = [parameter('vhost'), parameter('regex')];
  const label = `Search ${noun}`;
  return h(
    'div.filters',
    { role: 'search' },
    h('input', {
      type: 'search',
      'aria-label': label,
      placeholder: label,
      spellcheck: 'false',
      value: parameter('q'),
      oninput: typed,
    }),
    h(
      'button',
      {
        type: 'button',
        'aria-pressed': String(Boolean(regex)),
        onclick: () => setParameters({ regex: regex ? '' : 1, page: '' }),
      },
      'Regex',
    ),
    vhosts.length > 1 &&
      h(
        'select',
        { 'aria-label': 'Vhost', onchange: (event) => setParameters({ vhost: event.target.value, page: '' }) },
        h('option', { value: '', selected: !vhost }, 'All vhosts'),
        options(vhosts, vhost),
      ),
  );
}

/** @param {Paged<unknown>} list */
function pager({ page, page_count, page_size, filtered_count, items }) {
  const first = (page - 1) * page_size;
  /** @param {string} label @param {string} sign @param {number} to */
  const step = (label, sign, to) => {
    const isIdle = to === page || to < 1 || to > page_count;
    return h(
      'a.button',
      {
        href: addressWith({ page: isIdle ? page : to }),
        'aria-label': label,
        title: label,
        'aria-disabled': String(isIdle),
      },
      sign,
    );
  };
  return h(
    'nav.pager',
    { 'aria-label': 'Pages' },
    items.length > 0 && muted(`${number(first + 1)}–${number(first + items.length)} of ${number(filtered_count)}`),
    page_count > 1 && [
      step('First page', '«', 1),
      step('Previous page', '‹', page - 1),
      step('Next page', '›', page + 1),
      step('Last page', '»', page_count),
    ],
  );
}

/**
 * @template {object} T
 * @param {{noun: string, list: Paged<T>, columns: Column<T>[], advice: Child, vhosts?: string[]}} parts
 */
export function listView({ noun, list, columns, advice, vhosts = [] }) {
  const otherwise = list.total_count
    ? empty(
        `No ${noun} match`,
        'Try a shorter search. ',
        button('Clear the search', () => setParameters({ q: '' }), 'small'),
      )
    : empty(`No ${noun}`, advice);
  return [h('div.toolbar', filters(noun, vhosts), pager(list)), table(columns, list.items, otherwise)];
}

/** Only worth its room if there is more than one vhost. @param {string[]} vhosts @returns {Column<{vhost: string}>[]} */
export const vhostColumn = (vhosts) =>
  vhosts.length > 1 ? [{ title: 'Vhost', sort: 'vhost', kind: 'wide', cell: (row) => muted(row.vhost) }] : [];
