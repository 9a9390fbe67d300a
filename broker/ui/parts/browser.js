// Looking at a queue's messages without taking them.

import { explain, path, post } from '../core/api.js';
import { h } from '../core/dom.js';
import { bytes, count, number, time, valueText } from '../core/format.js';
import { readable } from '../core/payload.js';
import { parameter, setParameters } from '../core/route.js';
import { redraw, state } from '../core/state.js';
import { badge, button, empty, exchangeLink, facts, muted, notice, pairs } from './elements.js';
import { input, submitting } from './fields.js';
import { selection } from './transfer.js';

/** @import { Message, Named, Table } from '../core/types.js' */

const BATCH = 25;
const BODY_BYTES = 16_384;
/** A filter that matches nothing stops after this many requests, and offers to go on. */
const MOST_REQUESTS = 20;

export const browsingFilter = () => ({ routing_key: parameter('routing_key'), headers: parameter('headers') });

const occasion = () => JSON.stringify([browsingFilter(), state.actions]);

/** @param {Table} headers */
function deathBadge(headers) {
  const death = Array.isArray(headers['x-death']) ? headers['x-death'][0] : null;
  return death?.reason && badge(`${valueText(death.reason)} in ${valueText(death.queue)}`, 'warn');
}

/** @param {Message} message @param {number} index @param {string} vhost */
function messageView(message, index, vhost) {
  const { kind, text, shownBytes } = readable(message);
  const { headers = {}, ...properties } = message.properties;
  const gist = kind === 'binary' ? text.slice(6, 53) : text.slice(0, 300).replace(/\s+/g, ' ');
  return h(
    'details.message',
    { open: index === 0 },
    h(
      'summary',
      muted(number(index + 1)),
      h('strong', message.routing_key),
      h('code', gist),
      h(
        'span.pairs',
        deathBadge(headers),
        message.unacked && badge('unacked', 'info'),
        message.redelivered && badge('redelivered'),
        muted(`${bytes(message.payload_bytes)} ${kind}`),
      ),
    ),
    h(
      'div',
      facts({
        Exchange: exchangeLink({ vhost, name: message.exchange }),
        Queued: typeof message.queued_at === 'number' && time(message.queued_at),
        Properties: Object.keys(properties).length > 0 && pairs(properties),
        Headers: Object.keys(headers).length > 0 && pairs(headers),
      }),
      h(
        'div',
        h('pre', { class: kind, tabindex: 0 }, text || muted('The body is empty.')),
        shownBytes < message.payload_bytes &&
          muted(`These are the first ${bytes(shownBytes)} of ${bytes(message.payload_bytes)}.`),
      ),
    ),
  );
}

/** One pass through a queue, from its head, with one filter. */
class Pass {
  /** @type {import('../core/dom.js').Shape[]} */
  rows = [];
  /** `null` at the end of the queue. @type {unknown} */
  cursor = undefined;
  scanned = 0;
  busy = false;
  error = '';
  startedAt = Date.now();
  filter = browsingFilter();
  occasion = occasion();

  /** @param {Named} queue */
  async advance({ vhost, name }) {
    if (this.busy) return;
    const goal = this.rows.length + BATCH;
    Object.assign(this, { busy: true, error: '' });
    try {
      for (let requests = 0; requests < MOST_REQUESTS && this.cursor !== null && this.rows.length < goal; requests++) {
        const terms = {
          ...selection(this.filter),
          cursor: this.cursor,
          count: goal - this.rows.length,
          truncate: BODY_BYTES,
        };
        const { messages, next, scanned } = await post(path`queues/${vhost}/${name}/browse`, terms);
        for (const message of messages) this.rows.push(messageView(message, this.rows.length, vhost));
        this.cursor = next;
        this.scanned += scanned;
      }
    } catch (error) {
      this.error = explain(error);
    }
    this.busy = false;
    redraw();
  }
}

export class Browser {
  /** @type {Pass | null} */
  #pass = null;

  /** @param {Named} queue */
  constructor(queue) {
    this.queue = queue;
  }

  /** Messages stay put while they are read, so this starts again only for a new filter or after an action. */
  async load() {
    if (this.#pass?.occasion !== occasion()) await this.#restart();
  }

  forget() {
    this.#pass = null;
  }

  #restart() {
    this.#pass = new Pass();
    return this.#pass.advance(this.queue);
  }

  view() {
    const [pass, filter] = [this.#pass, browsingFilter()];
    const isFiltered = Boolean(filter.routing_key || filter.headers);
    const nothing = isFiltered
      ? empty('No message matches', 'The routing key and the header have to be equal, not just alike.')
      : empty('The queue is empty', 'Publish a message, or press Browse to look again.');
    const browse = submitting((values) => {
      setParameters(values);
      return this.#restart();
    });
    return h(
      'section.card',
      { 'aria-label': 'Messages' },
      h(
        'form.inline',
        { onsubmit: browse },
        input('Routing key', 'routing_key', { value: filter.routing_key, placeholder: 'any' }),
        input('Header', 'headers', { value: filter.headers, placeholder: 'name = value' }),
        h('button', 'Browse'),
      ),
      pass &&
        h(
          'div',
          { key: pass.startedAt },
          pass.rows,
          pass.error && notice('bad', pass.error),
          !pass.rows.length && pass.cursor === null && nothing,
          h(
            'footer.toolbar',
            muted(
              `${count(pass.rows.length, 'message')}${isFiltered ? ` of ${number(pass.scanned)} looked at` : ''}, as of ${time(pass.startedAt)}. Browsing leaves them in the queue.`,
            ),
            pass.cursor !== null && button('Show more', () => pass.advance(this.queue)),
          ),
        ),
    );
  }
}
