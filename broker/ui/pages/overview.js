import { h } from '../core/dom.js';
import { number, rate, rateOf } from '../core/format.js';
import { state } from '../core/state.js';
import { depthChart, rateChart } from '../parts/chart.js';
import { figures, heading, link, notice } from '../parts/elements.js';
import { nodeCards } from '../parts/nodes.js';
import { loadSafety, safetyView } from '../parts/safety.js';

/** @import { Overview, Page } from '../core/types.js' */

// These fill while other pages are open too.
const rates = rateChart();
const depth = depthChart();

/** @param {Overview} overview */
export function recordOverview(overview) {
  rates.record(overview.message_stats);
  depth.record(overview.queue_totals);
}

export function forgetOverview() {
  rates.clear();
  depth.clear();
}

/** @param {import('../parts/safety.js').Safety} safety */
function view(safety) {
  if (!state.overview) return null;
  const { cluster_name, node, leveret_version, object_totals: totals, message_stats } = state.overview;
  const total = (/** @type {string} */ section) => link(number(totals[section]), section);
  const dropped = rateOf(message_stats, 'drop_unroutable') ?? 0;
  return [
    heading('Overview', `${cluster_name}, seen from ${node} · Leveret ${leveret_version}`),
    safetyView(safety),
    dropped > 0 &&
      notice(
        'warn',
        `Messages that match no binding are being dropped, at ${rate(dropped)}. Try their routing keys under `,
        link('Exchanges', 'exchanges'),
        '.',
      ),
    h('div.columns', rates.view(), depth.view()),
    figures({
      Queues: total('queues'),
      Exchanges: total('exchanges'),
      Connections: total('connections'),
      Channels: total('channels'),
      Consumers: number(totals.consumers),
    }),
    nodeCards(),
  ];
}

/** @returns {Page} */
export const overviewPage = () => ({ title: 'Overview', load: loadSafety, view });
