import { ApiError, explain, forgetLogin, logIn } from '../core/api.js';
import { h } from '../core/dom.js';
import { redraw, refresh, state } from '../core/state.js';
import { closeDialog, dismissNote } from '../parts/dialog.js';
import { input, submitting } from '../parts/fields.js';
import { forgetOverview } from './overview.js';

let problem = '';

export function logOut(reason = '') {
  problem = reason;
  forgetLogin();
  forgetOverview();
  Object.assign(state, { user: null, overview: null, cluster: null, nodes: [] });
  closeDialog();
  dismissNote();
  refresh();
  document.querySelector('input')?.focus();
}

/** @param {Record<string, string>} values */
async function submit({ name, password }) {
  try {
    await logIn(name, password);
    problem = '';
    refresh();
  } catch (error) {
    problem =
      error instanceof ApiError && error.isBadLogin ? 'The name or the password is wrong. Try again.' : explain(error);
  }
  redraw();
}

export const loginView = () =>
  h(
    'main.login',
    h(
      'form.card',
      { onsubmit: submitting(submit) },
      h('h1.brand', h('img', { src: 'ui/icon.svg', alt: '' }), 'Leveret'),
      input('User', 'name', { required: true, autofocus: true, autocomplete: 'username' }),
      input('Password', 'password', { type: 'password', required: true, autocomplete: 'current-password' }),
      problem && h('div.notice.bad', { role: 'alert' }, problem),
      h('button.primary', 'Log in'),
    ),
  );
