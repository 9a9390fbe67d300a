// The small pieces that pages are made of.

import { h } from '../core/dom.js';
import { valueText } from '../core/format.js';
import { address } from '../core/route.js';
import { attempt } from './dialog.js';

/** @import { Child } from '../core/dom.js' */
/** @import { Named, Table } from '../core/types.js' */
/** @typedef {'good' | 'warn' | 'bad' | 'info' | 'plain'} Tone */

/** @param {Child} text @param {string[]} steps */
export const link = (text, ...steps) => h('a', { href: address(...steps) }, text);
/** @param {Named} queue */
export const queueLink = ({ vhost, name }) => link(name, 'queues', vhost, name);
/** For lists that mix vhosts and have no column for them. @param {Named} queue */
export const placedQueueLink = (queue) => [queueLink(queue), queue.vhost !== '/' && muted(` in ${queue.vhost}`)];
/** The default exchange's name is empty, which a path cannot hold. @param {string} name */
export const exchangeName = (name) => name || 'amq.default';
/** @param {Named} exchange */
export const exchangeLink = ({ vhost, name }) => link(name || '(default)', 'exchanges', vhost, exchangeName(name));

/** @param {string} label @param {() => unknown} action @param {string} [kind] classes: primary, danger, small */
export const button = (label, action, kind) =>
  h('button', { type: 'button', class: kind, onclick: () => attempt(action) }, label);

/** @param {Child} text @param {Tone} [tone] */
export const badge = (text, tone = 'plain') => h('span.badge', { class: tone }, text);
/** @param {Child[]} text */
export const muted = (...text) => h('span.muted', text);
/** @param {Tone} tone @param {Child[]} text */
export const notice = (tone, ...text) => h('div.notice', { class: tone }, text);
/** @param {string} title @param {Child[]} advice */
export const empty = (title, ...advice) => h('div.empty', h('strong', title), h('p', advice));

/** @param {string} title @param {Child} subtitle @param {Child[]} actions */
export const heading = (title, subtitle, ...actions) =>
  h('header.heading', h('div', h('h1', title), h('p.subtitle', subtitle)), h('div.actions', actions));

/** @param {string} title @param {Child} body @param {Child[]} actions */
export const card = (title, body, ...actions) =>
  h('section.card', { 'aria-label': title }, h('header', h('h2', title), h('div.actions', actions)), body);

/** @param {Record<string, Child>} entries those that are `false` or absent are left out @param {string} [kind] */
export function facts(entries, kind = 'facts') {
  const given = Object.entries(entries).filter(([, value]) => value !== false && value !== null && value !== undefined);
  return h(
    'dl',
    { class: kind },
    given.map(([name, value]) => h('div', h('dt', name), h('dd', value))),
  );
}

/** @param {Record<string, Child>} entries */
export const figures = (entries) => facts(entries, 'figures');

/** With room to wrap. @param {unknown} value */
const spaced = (value) =>
  typeof value === 'object' ? JSON.stringify(value, null, 1).replace(/\n */g, ' ') : valueText(value);

/** @param {Table} table */
export const pairs = (table) =>
  h(
    'span.pairs',
    Object.entries(table).map(([name, value]) => h('code', muted(name, ' = '), spaced(value))),
  );

/** @param {Record<string, boolean | undefined>} all */
export const flags = (all) =>
  h(
    'span.pairs',
    Object.keys(all)
      .filter((name) => all[name])
      .map((name) => badge(name)),
  );
