// What surrounds every page: navigation, the state of the contact with the node, the theme and the keys.

import { describe, explain, hasStatus } from './core/api.js';
import { h } from './core/dom.js';
import { time } from './core/format.js';
import { address, currentSteps, go } from './core/route.js';
import { redraw, state } from './core/state.js';
import { logOut } from './pages/login.js';
import { ask, dialogView, noteView } from './parts/dialog.js';
import { button, empty, facts, link, notice } from './parts/elements.js';
import { otherNodeLinks } from './parts/nodes.js';
import { safetyLink } from './parts/safety.js';
import { allowedSections } from './sections.js';

/** @typedef {{key: string, page: import('./core/types.js').Page | null, data: unknown, error: unknown}} Visit */
/** @typedef {{at: number, error: unknown}} Contact */

const THEME = 'leveret.theme';
const THEMES = ['auto', 'light', 'dark'];
const CHORD_MS = 1500;

const theme = () => localStorage.getItem(THEME) ?? THEMES[0];

export function applyTheme() {
  document.documentElement.dataset.theme = theme();
}

function nextTheme() {
  localStorage.setItem(THEME, THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length]);
  applyTheme();
  redraw();
}

function showKeys() {
  const jumps = allowedSections().map(({ title, key }) => [title, [h('kbd', 'g'), ' ', h('kbd', key)]]);
  ask({
    title: 'Keys',
    body: () => facts({ Search: h('kbd', '/'), ...Object.fromEntries(jumps), 'Close a dialog': h('kbd', 'Esc') }),
  });
}

let chordEnds = 0;

/** @param {KeyboardEvent} event */
export function shortcut(event) {
  const isTaken = event.target instanceof Element && event.target.closest('input, textarea, select, dialog');
  if (isTaken || event.ctrlKey || event.metaKey || event.altKey || !state.user) return;
  const section = event.timeStamp < chordEnds && allowedSections().find(({ key }) => key === event.key);
  const field = document.querySelector('input[type=search]');
  chordEnds = event.key === 'g' ? event.timeStamp + CHORD_MS : 0;
  if (section) go(section.step);
  else if (event.key === '?') showKeys();
  else if (event.key === '/' && field instanceof HTMLInputElement) field.select();
  else return;
  event.preventDefault();
}

/** @param {Visit} visit */
function pageView({ page, data, error }) {
  const section = allowedSections().find(({ step }) => step === currentSteps()[0]);
  const back = section && ['Go to ', link(section.title, section.step), '.'];
  if (hasStatus(error, 404))
    return empty(`${page?.title} is not here`, 'It or its vhost has gone, or the link is wrong. ', back);
  if (data === undefined)
    return error ? empty('This page cannot be shown', explain(error), ' ', back) : h('p.loading', 'Loading…');
  return [h('div.problem', { role: 'alert' }, Boolean(error) && notice('bad', explain(error))), page?.view(data)];
}

/** @param {Contact} contact */
function lostContact({ at, error }) {
  const node = state.overview ? `Node ${state.overview.node}` : 'The node';
  return h(
    'div.notice.bad.lost',
    { role: 'alert' },
    h(
      'span',
      h('strong', hasStatus(error, 0) ? `${node} does not answer.` : describe(error)),
      at > 0 && ` What you see is from ${time(at)}.`,
      ' This page keeps trying.',
    ),
    h('span.actions', otherNodeLinks()),
  );
}

/** @param {Visit} visit @param {Contact} contact */
export function shellView(visit, contact) {
  const isStale = Boolean(contact.error);
  const current = currentSteps()[0];
  return h(
    'div.shell',
    button('Skip to the content', () => document.querySelector('main')?.focus(), 'skip'),
    h(
      'aside',
      h('a.brand', { href: address('') }, h('img', { src: 'ui/icon.svg', alt: '' }), 'Leveret'),
      h(
        'nav',
        { 'aria-label': 'Sections' },
        allowedSections().map(({ step, title }) =>
          h('a', { href: address(step), 'aria-current': step === current && 'page' }, title),
        ),
      ),
      isStale ? h('span.status.bad', 'Out of contact') : safetyLink(),
      h(
        'footer',
        h('span.user', state.user?.name),
        button('Log out', () => logOut(), 'quiet'),
        button(`Theme: ${theme()}`, nextTheme, 'quiet'),
        button('Keys', showKeys, 'quiet wide'),
      ),
    ),
    h(
      'main',
      { tabindex: -1 },
      isStale && lostContact(contact),
      h('div.page', { key: visit.key, class: isStale && 'stale' }, pageView(visit)),
    ),
    dialogView(),
    noteView(),
  );
}
