// Publishing one message.

import { path, post } from '../core/api.js';
import { parsePairs } from '../core/format.js';
import { ask } from './dialog.js';
import { exchangeName } from './elements.js';
import { checkbox, input, pairsField, row, select, textArea } from './fields.js';

/** Other properties are text, even if they look like numbers. */
const NUMERIC = new Set(['priority', 'timestamp', 'delivery_mode']);

/** @param {string} vhost @param {string} exchange @param {string} [queue] for the default exchange */
export function askToPublish(vhost, exchange, queue) {
  ask({
    title: `Publish to ${queue ?? exchangeName(exchange)}`,
    body: () => [
      queue === undefined && input('Routing key', 'routing_key'),
      textArea('Body', 'payload', { rows: 6 }),
      row(
        pairsField('Headers', 'headers'),
        textArea('Properties', 'properties', { rows: 2, placeholder: 'content_type = text/plain' }),
      ),
      select('The body is', 'payload_encoding', { string: 'text', base64: 'base64' }),
      checkbox('Persistent', 'persistent', true),
    ],
    action: 'Publish',
    async submit({ routing_key = queue ?? '', payload, payload_encoding, ...values }) {
      const given = Object.entries(parsePairs(values.properties)).map(([name, value]) => [
        name,
        NUMERIC.has(name) ? value : String(value),
      ]);
      const headers = values.headers.trim() ? parsePairs(values.headers) : undefined;
      const properties = { delivery_mode: values.persistent ? 2 : 1, ...Object.fromEntries(given), headers };
      const { routed } = await post(path`exchanges/${vhost}/${exchangeName(exchange)}/publish`, {
        routing_key,
        payload,
        payload_encoding,
        properties,
      });
      if (!routed)
        throw new Error('The message reached no queue, and was dropped. Check the routing key and the bindings.');
    },
    done: 'The message is published and confirmed.',
  });
}
