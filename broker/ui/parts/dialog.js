// The one modal dialog, and the note that tells how an action ended.

import { explain } from '../core/api.js';
import { h } from '../core/dom.js';
import { redraw, refresh, state } from '../core/state.js';
import { valuesOf } from './fields.js';

/** @import { Child } from '../core/dom.js' */
/**
 * @typedef {object} Question
 * @property {string} title
 * @property {() => Child} body
 * @property {string} [action] the label of the button that submits
 * @property {boolean} [danger] Cancel then has the focus, so that a stray Enter does no harm
 * @property {string} [stop] the label of Cancel while the action runs, if it heeds `closed`
 * @property {(values: Record<string, string>, closed: AbortSignal) => Promise<unknown>} [submit]
 * @property {string} [done] what to say afterwards, unless `submit` gives a text
 */

const NOTE_MS = 6000;

/** @type {{question: Question, key: number, closer: AbortController, busy: boolean, error: string} | null} */
let open = null;
let asked = 0;
/** @type {{text: string, isError: boolean} | null} */
let note = null;

/** An error stays until it is dismissed. @param {string} text */
export function tell(text, isError = false) {
  const own = (note = { text, isError });
  if (!isError) setTimeout(() => note === own && dismissNote(), NOTE_MS);
  state.actions += 1;
  refresh();
  redraw();
}

export function dismissNote() {
  note = null;
  redraw();
}

/** @param {() => unknown} action */
export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    tell(explain(error), true);
  }
}

/** @param {Question} question */
export function ask(question) {
  closeDialog();
  open = { question, key: ++asked, closer: new AbortController(), busy: false, error: '' };
  redraw();
  document.querySelector('dialog')?.showModal();
}

/** Asks before something that cannot be undone. @param {string} title @param {Child} consequence @param {string} action @param {() => Promise<unknown>} submit @param {string} done */
export const confirm = (title, consequence, action, submit, done) =>
  ask({ title, body: () => h('div.prose', consequence), action, danger: true, submit, done });

export function closeDialog() {
  // Closing it before it is removed gives the focus back.
  document.querySelector('dialog')?.close();
  open?.closer.abort();
  open = null;
  redraw();
}

/** @param {SubmitEvent} event */
async function submitted(event) {
  event.preventDefault();
  const own = open;
  if (!own || own.busy) return;
  const values = valuesOf(event);
  Object.assign(own, { busy: true, error: '' });
  redraw();
  try {
    const outcome = await own.question.submit?.(values, own.closer.signal);
    if (open === own) closeDialog();
    tell(typeof outcome === 'string' ? outcome : (own.question.done ?? 'Done.'));
  } catch (error) {
    Object.assign(own, { busy: false, error: explain(error) });
    if (open === own) redraw();
    else tell(own.error, true);
  }
}

export function dialogView() {
  if (!open) return null;
  const { question, key, busy, error } = open;
  const { title, body, action, danger, stop } = question;
  const cancel = (busy && stop) || (action && !busy ? 'Cancel' : 'Close');
  return h(
    'dialog',
    { key, 'aria-labelledby': 'dialog-title', onclose: () => open?.key === key && closeDialog() },
    h(
      'form',
      { onsubmit: submitted },
      h('h2', { id: 'dialog-title' }, title),
      h('div.fields', body()),
      error && h('div.notice.bad', { role: 'alert' }, error),
      h(
        'footer.actions',
        h('button', { type: 'button', autofocus: danger, onclick: closeDialog }, cancel),
        action && h('button', { class: danger ? 'primary danger' : 'primary', 'aria-disabled': String(busy) }, action),
      ),
    ),
  );
}

export const noteView = () =>
  h(
    'div.notes',
    { role: 'status' },
    note &&
      h(
        'div.note',
        { class: note.isError && 'bad' },
        h('span', note.text),
        h('button.small', { onclick: dismissNote }, 'Dismiss'),
      ),
  );
