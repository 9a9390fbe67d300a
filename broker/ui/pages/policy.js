// The policy editor, with a preview that follows the typing.

import { explain, get, path, post, put, remove, requireAbsent } from '../core/api.js';
import { h } from '../core/dom.js';
import { pairsText, parsePairs } from '../core/format.js';
import { go, parameter } from '../core/route.js';
import { redraw } from '../core/state.js';
import { attempt, confirm, tell } from '../parts/dialog.js';
import { effectView, risks } from '../parts/effect.js';
import { button, card, empty, heading, link, notice } from '../parts/elements.js';
import { input, pairsField, row, select, submitting, valuesOf } from '../parts/fields.js';
import { loadVhostNames } from '../parts/table.js';

/** @import { Child } from '../core/dom.js' */
/** @import { Page, Policy } from '../core/types.js' */

const TYPING_PAUSE_MS = 250;
const QUEUES = {
  queues: 'queues',
  classic_queues: 'classic queues',
  quorum_queues: 'quorum queues',
  streams: 'streams',
};
const OPERATOR_PRESETS = {
  'Two copies': 'ha-mode = exactly\nha-params = 2',
  'Copies on all nodes': 'ha-mode = all',
  'Max length': 'max-length = 100000\noverflow = reject-publish',
  'Message TTL': 'message-ttl = 3600000',
  'Delivery limit': 'delivery-limit = 10',
};
const PRESETS = {
  ...OPERATOR_PRESETS,
  'Dead letters': 'dead-letter-exchange = amq.fanout',
  'Delayed retries': 'delayed-retry-type = all\ndelayed-retry-min = 1000\ndelayed-retry-max = 60000',
  'Alternate exchange': 'alternate-exchange = amq.fanout',
};

/** @param {Record<string, string>} values */
const policyOf = (values) => ({
  pattern: values.pattern,
  'apply-to': values['apply-to'],
  priority: Number(values.priority),
  definition: parsePairs(values.definition),
});

/** With no name it makes a new one. @param {string} [vhost] @param {string} [name] @returns {Page} */
export function policyPage(vhost, name) {
  const isOperator = Boolean(parameter('operator'));
  const noun = isOperator ? 'operator policy' : 'policy';
  const target = (/** @type {Record<string, string>} */ own) =>
    path`${isOperator ? 'operator-policies' : 'policies'}/${own.vhost}/${own.name}`;
  const blank = empty(
    'Nothing to show yet',
    'Change the pattern or the settings to see which queues are affected. Nothing happens until you save.',
  );
  /** @type {Child} */
  let preview = blank;
  let edits = 0;
  /** Loaded once, so that a refresh does not change the form. @type {[Policy | null, string[]] | undefined} */
  let loaded;

  /** @param {Record<string, string>} values */
  async function previewOf(values) {
    if (!values.definition.trim()) return blank;
    try {
      return effectView(
        await post(`${target({ ...values, name: values.name || 'this policy' })}/preview`, policyOf(values)),
        values.vhost,
      );
    } catch (error) {
      return notice('bad', explain(error));
    }
  }

  /** @param {Event} event */
  function edited(event) {
    const [own, values] = [++edits, valuesOf(event)];
    setTimeout(async () => {
      const shown = own === edits && (await previewOf(values));
      if (own !== edits) return;
      preview = shown;
      redraw();
    }, TYPING_PAUSE_MS);
  }

  /** @param {Record<string, string>} values */
  async function save(values) {
    const policy = policyOf(values);
    if (!name) await requireAbsent(target(values), `The ${noun} ${values.name}`);
    const dangers = risks(await post(`${target(values)}/preview`, policy));
    const [submit, done] = [() => put(target(values), policy).then(() => go('policies')), `The ${noun} is saved.`];
    if (dangers.length)
      confirm(
        `Save ${values.name}?`,
        dangers.map((danger) => notice('warn', danger)),
        'Save anyway',
        submit,
        done,
      );
    else await submit().then(() => tell(done));
  }

  /** @param {import('../core/types.js').Named} own */
  async function askToDelete(own) {
    const effect = await post(`${target(own)}/preview`);
    confirm(
      `Delete the ${noun} ${own.name}?`,
      effectView(effect, own.vhost),
      'Delete',
      () => remove(target(own)).then(() => go('policies')),
      `The ${noun} is deleted.`,
    );
  }

  /** @param {[Policy | null, string[]]} data */
  const view = ([old, vhosts]) => [
    heading(
      name ?? `New ${noun}`,
      [link('Policies', 'policies'), old && ` · ${noun} in vhost ${old.vhost}`],
      old && button('Delete', () => askToDelete({ vhost: old.vhost, name: old.name }), 'danger'),
    ),
    h(
      'div.columns.with-form',
      h(
        'form.card.fields',
        { oninput: edited, onsubmit: submitting((values) => attempt(() => save(values))) },
        row(
          input('Name', 'name', { required: true, value: name, readonly: Boolean(old) }),
          select('Vhost', 'vhost', old ? [old.vhost] : vhosts),
        ),
        input(
          'Pattern',
          'pattern',
          { value: old?.pattern, placeholder: '^orders\\.' },
          'A regular expression for names. An empty one matches all.',
        ),
        row(
          select(
            'Applies to',
            'apply-to',
            isOperator ? QUEUES : { ...QUEUES, exchanges: 'exchanges', all: 'queues and exchanges' },
            old?.['apply-to'],
          ),
          input('Priority', 'priority', { type: 'number', required: true, value: old?.priority ?? 0 }),
        ),
        pairsField('Settings', 'definition', isOperator ? OPERATOR_PRESETS : PRESETS, pairsText(old?.definition ?? {})),
        h('div.actions', h('button.primary', 'Save')),
      ),
      card('Preview', preview),
    ),
  ];

  return {
    title: name ?? `New ${noun}`,
    load: async () =>
      (loaded ??= await Promise.all([vhost && name ? get(target({ vhost, name })) : null, loadVhostNames()])),
    view,
  };
}
