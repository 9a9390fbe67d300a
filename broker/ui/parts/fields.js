// Form fields. They keep their own values, which are read when the form is submitted.

import { h } from '../core/dom.js';

/** @import { Attributes, Child } from '../core/dom.js' */

/** The fields of the form that an event has reached. @param {Event} event @returns {Record<string, string>} */
export function valuesOf(event) {
  const data = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget));
  return Object.fromEntries([...data].map(([name, value]) => [name, String(value)]));
}

/** A handler for `onsubmit`. @param {(values: Record<string, string>) => unknown} action @returns {(event: Event) => void} */
export const submitting = (action) => (event) => {
  event.preventDefault();
  action(valuesOf(event));
};

const VERBATIM = { autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false' };

/** @param {string} label @param {Child} control @param {Child} [hint] */
const field = (label, control, hint) => h('div.field', h('label', h('span', label), control), hint && h('small', hint));

/** @param {string} label @param {string} name @param {Attributes} [attributes] @param {Child} [hint] */
export const input = (label, name, attributes, hint) =>
  field(label, h('input', { name, ...VERBATIM, ...attributes }), hint);

/** @param {string} label @param {string} name @param {Attributes} [attributes] @param {Child} [hint] @param {string} [text] */
export const textArea = (label, name, attributes, hint, text) =>
  field(label, h('textarea', { name, rows: 3, ...VERBATIM, ...attributes }, text), hint);

/** @param {string[] | Record<string, string>} choices values, or labels by value @param {string} [chosen] */
export function options(choices, chosen) {
  const entries = Array.isArray(choices) ? choices.map((value) => [value, value]) : Object.entries(choices);
  return entries.map(([value, label]) => h('option', { value, selected: value === chosen }, label));
}

/** @param {string} label @param {string} name @param {string[] | Record<string, string>} choices @param {string} [chosen] */
export const select = (label, name, choices, chosen) => field(label, h('select', { name }, options(choices, chosen)));

/** @param {string} label @param {string} name @param {boolean} [checked] */
export const checkbox = (label, name, checked) =>
  h('label.check', h('input', { type: 'checkbox', name, checked }), label);

/** @param {Child[]} fields */
export const row = (...fields) => h('div.row', fields);

/** @param {string} line */
const nameOf = (line) => line.split('=')[0].trim();

/** Adds the lines whose names are not there yet. @param {HTMLButtonElement} chip @param {string} name @param {string} preset */
function addLines(chip, name, preset) {
  const area = /** @type {HTMLTextAreaElement} */ (chip.form?.elements.namedItem(name));

  const present = area.value.split('\n').filter((line) => line.trim());
  const added = preset.split('\n').filter((line) => !present.map(nameOf).includes(nameOf(line)));
  area.value = [...present, ...added].join('\n');
  area.focus();
  area.dispatchEvent(new Event('input', { bubbles: true }));
}

/**
 * Lines of `name = value`, with buttons that add the usual ones.
 * @param {string} label @param {string} name @param {Record<string, string>} [presets] @param {string} [text]
 */
export function pairsField(label, name, presets = {}, text = '') {
  const chips = Object.entries(presets).map(([title, preset]) =>
    h(
      'button.small',
      { type: 'button', onclick: (event) => addLines(event.currentTarget, name, preset) },
      `+ ${title}`,
    ),
  );
  const rows = Math.max(chips.length ? 5 : 2, text.split('\n').length + 1);
  return textArea(label, name, { rows, placeholder: 'name = value' }, chips.length > 0 && h('span.pairs', chips), text);
}
