import { download, explain, path, post, search } from '../core/api.js';
import { h } from '../core/dom.js';
import { number } from '../core/format.js';
import { redraw, state } from '../core/state.js';
import { attempt, confirm } from '../parts/dialog.js';
import { button, card, facts, heading, notice } from '../parts/elements.js';
import { checkbox, input, select, submitting } from '../parts/fields.js';
import { loadVhostNames } from '../parts/table.js';

/** @import { Child } from '../core/dom.js' */
/** @import { ImportReport, Page } from '../core/types.js' */

const MOST_LINES = 50;
const KEEP_URL_MS = 60_000;

/** @param {string} vhost empty for the whole cluster */
const scope = (vhost) => (vhost ? path`/${vhost}` : '');

/** @param {Record<string, string>} values */
async function exportFile({ vhost }) {
  const anchor = document.createElement('a');
  anchor.href = URL.createObjectURL(await download(`definitions${scope(vhost)}`));
  anchor.download = `${vhost || state.overview?.cluster_name}-${new Date().toISOString().slice(0, 10)}.json`;
  anchor.click();
  setTimeout(() => URL.revokeObjectURL(anchor.href), KEEP_URL_MS);
}

/** @param {'bad' | 'warn'} tone @param {string} title @param {string[]} lines */
const findings = (tone, title, lines) =>
  lines.length > 0 &&
  notice(
    tone,
    h('strong', title),
    h(
      'ul',
      lines.slice(0, MOST_LINES).map((line) => h('li', line)),
      lines.length > MOST_LINES && h('li', `and ${number(lines.length - MOST_LINES)} more`),
    ),
  );

/** @param {ImportReport} report */
const reportView = ({ counts, errors, conflicts, warnings }) => [
  findings('bad', 'Nothing can be imported until these are fixed in the file:', errors),
  findings('warn', 'These exist with other properties, and stay as they are:', conflicts),
  findings('warn', 'These are left out, or will not work as they did:', warnings),
  facts(
    Object.fromEntries(
      Object.entries(counts).map(([section, total]) => [section.replace('_', ' '), total > 0 && number(total)]),
    ),
  ),
];

/** @returns {Page} */
export function definitionsPage() {
  /** @type {Child} */
  let outcome = null;
  let checks = 0;

  /** @param {File} file @param {string} terms @param {ImportReport} checked */
  function askToImport(file, terms, checked) {
    const submit = async () => {
      outcome = [
        notice('good', `${file.name} is imported.`),
        reportView((await post(`definitions${terms}`, file)) ?? checked),
      ];
    };
    confirm(
      `Import ${file.name}?`,
      'Users, permissions, policies and parameters of the same names are replaced, your own password too if you are in the file. Nothing is deleted.',
      'Import',
      submit,
      'The definitions are imported.',
    );
  }

  /** @param {HTMLFormElement} form */
  async function check(form) {
    const [own, values] = [++checks, new FormData(form)];
    const file = values.get('file');
    /** @type {Child} */
    let found;
    outcome = null;
    redraw();
    try {
      if (!(file instanceof File) || !file.name) return;
      const terms = scope(String(values.get('vhost'))) + search({ 'skip-unsupported': values.has('skip') });
      /** @type {ImportReport} */
      const report = await post(`definitions-check${terms}`, file);
      const offer = [
        notice('good', 'The file is checked. Nothing has changed yet.'),
        h(
          'div.actions',
          button('Import', () => askToImport(file, terms, report), 'primary'),
        ),
      ];
      found = [reportView(report), !report.errors.length && offer];
    } catch (error) {
      found = notice('bad', `${explain(error)} Choose a JSON file that Leveret or RabbitMQ has exported.`);
    }
    if (own === checks) outcome = found;
    redraw();
  }

  /** @param {string[]} vhosts */
  function view(vhosts) {
    const scopes = Object.fromEntries([['', 'the whole cluster'], ...vhosts.map((name) => [name, `vhost ${name}`])]);
    return [
      heading(
        'Definitions',
        'Users, vhosts, queues, exchanges, bindings and policies, in RabbitMQ’s format. Messages are not part of them.',
      ),
      h(
        'div.columns.with-form',
        card(
          'Export',
          h(
            'form.fields',
            { onsubmit: submitting((values) => attempt(() => exportFile(values))) },
            select('From', 'vhost', scopes, ''),
            h('p.muted', 'The whole cluster’s file has password hashes. Keep it as you would a secret.'),
            h('div.actions', h('button', 'Download')),
          ),
        ),
        card(
          'Import',
          h(
            'form.fields',
            { onchange: (event) => check(event.currentTarget), onsubmit: submitting(redraw) },
            input(
              'File',
              'file',
              { type: 'file', accept: '.json,application/json' },
              'It is checked first, and you see what it would do.',
            ),
            select('Into', 'vhost', scopes, ''),
            checkbox('Leave out what Leveret does not have, such as streams', 'skip'),
            outcome,
          ),
        ),
      ),
    ];
  }

  return { title: 'Definitions', load: loadVhostNames, view };
}
