// Opens the page that the address names, and keeps it fresh.

import { get, hasLogin, hasStatus } from './core/api.js';
import { patch } from './core/dom.js';
import { currentSteps } from './core/route.js';
import { may, signals, state } from './core/state.js';
import { loginView, logOut } from './pages/login.js';
import { recordOverview } from './pages/overview.js';
import { closeDialog } from './parts/dialog.js';
import { openPage } from './sections.js';
import { applyTheme, shellView, shortcut } from './shell.js';

const REFRESH_MS = 2000;

/** @returns {import('./shell.js').Visit} */
const newVisit = () => ({ key: JSON.stringify(currentSteps()), page: null, data: undefined, error: null });

const root = /** @type {Element} */ (document.querySelector('#app'));
let visit = newVisit();
/** @type {import('./shell.js').Contact} */
let contact = { at: 0, error: null };
let round = 0;
let timer = 0;

function draw() {
  state.isStale = Boolean(contact.error || visit.error);
  patch(root, hasLogin() ? shellView(visit, contact) : loginView());
  document.title = [hasLogin() ? visit.page?.title : 'Log in', state.overview?.cluster_name ?? 'Leveret']
    .filter(Boolean)
    .join(' · ');
}

/** What every page shows. Tags may change while a page is open, so the user is part of it. */
async function loadShared() {
  const monitors = may('monitoring');
  const [user, overview, cluster, nodes] = await Promise.all([
    get('whoami'),
    get('overview'),
    monitors ? get('cluster').catch(unlessRefused) : null,
    monitors ? get('nodes').catch(unlessRefused) : null,
  ]);
  return { user, overview, cluster, nodes: nodes ?? [] };
}

/** @param {unknown} error */
function unlessRefused(error) {
  if (hasStatus(error, 401)) return null;
  throw error;
}

/** @param {import('./shell.js').Visit} own @param {boolean} onlyPage */
async function loadAll(own, onlyPage) {
  state.user ??= await get('whoami');
  own.page ??= openPage(currentSteps());
  const { load } = own.page;
  const [shared, [outcome]] = await Promise.all([
    onlyPage ? null : loadShared(),
    Promise.allSettled([(async () => load())()]),
  ]);
  return { shared, outcome };
}

async function poll(onlyPage = false) {
  clearTimeout(timer);
  const own = ++round;
  if (!hasLogin()) {
    [visit, contact] = [newVisit(), { at: 0, error: null }];
    draw();
    return;
  }
  try {
    const { shared, outcome } = await loadAll(visit, onlyPage);
    // A later round has overtaken this one.
    if (own !== round) return;

    Object.assign(
      visit,
      outcome.status === 'fulfilled' ? { data: outcome.value, error: null } : { error: outcome.reason },
    );
    if (shared) {
      Object.assign(state, shared);
      contact = { at: Date.now(), error: null };
      recordOverview(shared.overview);
    }
  } catch (error) {
    if (own !== round) return;
    if (hasStatus(error, 401)) {
      logOut('Your login is no longer accepted. Log in again.');
      return;
    }
    contact = { ...contact, error };
  }
  if (!document.hidden) timer = setTimeout(poll, REFRESH_MS);
  draw();
}

addEventListener('hashchange', () => {
  const next = newVisit();
  if (next.key !== visit.key) {
    visit = next;
    closeDialog();
    scrollTo(0, 0);
    document.querySelector('main')?.focus({ preventScroll: true });
  }
  // A search or a click need not wait for the whole cluster to be surveyed again.
  void poll(!contact.error && Date.now() - contact.at < REFRESH_MS);
});
addEventListener('keydown', shortcut);
document.addEventListener('visibilitychange', () => document.hidden || poll());
signals.addEventListener('redraw', draw);
signals.addEventListener('refresh', () => poll());

applyTheme();
draw();
void poll();
