// Moving and redriving messages. The API works for a second at a time, so this shows progress and can stop.

import { explain, path, post } from '../core/api.js';
import { h } from '../core/dom.js';
import { count, lines, number, parsePairs } from '../core/format.js';
import { redraw } from '../core/state.js';
import { ask } from './dialog.js';
import { input, pairsField, row, textArea } from './fields.js';

/** @import { Queue } from '../core/types.js' */

/** Which messages to take, as the API wants it. @param {Record<string, string>} values */
export const selection = ({ routing_key, headers }) => ({
  routing_key: routing_key || undefined,
  headers: headers.trim() ? parsePairs(headers) : undefined,
});

/** @param {Queue} queue @param {'move' | 'redrive'} verb @param {Record<string, string>} filter what the browsing shows */
export function askToTransfer({ vhost, name }, verb, filter) {
  /** @type {{moved: number, skipped: number, share?: number} | null} */
  let tally = null;
  const summary = () =>
    `Moved ${count(tally?.moved ?? 0, 'message')}${tally?.skipped ? ` and left ${number(tally.skipped)} that a consumer holds or that have nowhere to go` : ''}.`;
  ask({
    title: verb === 'move' ? `Move messages from ${name}` : `Redrive the dead letters in ${name}`,
    body: () => [
      h(
        'p',
        verb === 'redrive' && 'Each goes back to the queue where it died. ',
        'A message leaves this queue only once its new one has confirmed it.',
      ),
      verb === 'move' &&
        textArea('To queues', 'to', { required: true, rows: 2 }, 'One name a line. Several share the messages out.'),
      row(
        input('At most', 'count', { type: 'number', min: 1, placeholder: 'all' }),
        input('Only with routing key', 'routing_key', { value: filter.routing_key, placeholder: 'any' }),
      ),
      pairsField('Only with headers', 'headers', {}, filter.headers),
      tally && h('p', { role: 'status' }, h('progress', { value: tally.share, 'aria-label': 'Progress' }), summary()),
    ],
    action: verb === 'move' ? 'Move' : 'Redrive',
    stop: 'Stop',
    async submit(values, closed) {
      const most = Number(values.count) || Infinity;
      const terms = { ...selection(values), to: values.to && lines(values.to) };
      /** @type {NonNullable<typeof tally>} */
      const own = (tally = { moved: 0, skipped: 0 });
      let scanned = 0;
      let cursor;
      try {
        do {
          redraw();
          const step = await post(path`queues/${vhost}/${name}/${verb}`, {
            ...terms,
            cursor,
            count: most === Infinity ? undefined : most - own.moved,
          });
          own.moved += step.moved;
          own.skipped += step.skipped;
          scanned += step.scanned;
          own.share = Math.max(own.moved / most, scanned / (scanned + step.left || 1));
          cursor = own.moved < most ? step.next : null;
        } while (cursor !== null && !closed.aborted);
      } catch (error) {
        tally = own.moved ? own : null;
        throw own.moved ? new Error(`${summary()} ${explain(error)}`, { cause: error }) : error;
      }
      return cursor === null ? summary() : `Stopped. ${summary()}`;
    },
  });
}
