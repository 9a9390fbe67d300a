import { explain, get, hasStatus, path, post, remove } from '../core/api.js';
import { h } from '../core/dom.js';
import { count, number, parsePairs } from '../core/format.js';
import { go, parameter, setParameters } from '../core/route.js';
import { askToBind, bindingTerms, incomingTable, unbindButton } from '../parts/bindings.js';
import { confirm } from '../parts/dialog.js';
import {
  badge,
  button,
  card,
  empty,
  exchangeLink,
  exchangeName,
  heading,
  link,
  muted,
  notice,
  pairs,
  queueLink,
} from '../parts/elements.js';
import { input, submitting, valuesOf } from '../parts/fields.js';
import { askToPublish } from '../parts/publish.js';
import { exchangeFlags } from './exchanges.js';

/** @import { Child } from '../core/dom.js' */
/** @import { Binding, Exchange, Page, Policy } from '../core/types.js' */
/** @typedef {{exchange: Exchange, bindings: Binding[], alternate: string | null}} Junction */
/** @typedef {{queues: string[], error?: string} | null} Trial */

const MOST_EXCHANGES = 12;
const MOST_BRANCHES = 40;

/** @param {string} vhost @param {string} name @param {Policy[]} policies @returns {Promise<Junction>} */
async function loadJunction(vhost, name, policies) {
  const target = path`exchanges/${vhost}/${name}`;
  // The default exchange has one for every queue, which says nothing.
  const [exchange, bindings] = await Promise.all([
    get(target),
    name === exchangeName('') ? [] : get(`${target}/bindings/source`),
  ]);
  const policy = policies.find((known) => known.name === exchange.policy);
  return {
    exchange,
    bindings,
    alternate: exchange.arguments['alternate-exchange'] ?? policy?.definition['alternate-exchange'] ?? null,
  };
}

/** The exchange and those that it leads to, nearest first. `null` is one that does not exist. @param {string} vhost @param {string} root */
async function loadGraph(vhost, root) {
  const policies = await get(path`policies/${vhost}`);
  /** @type {Map<string, Junction | null>} */
  const graph = new Map();
  const names = new Set([root]);
  for (const name of names) {
    if (graph.size === MOST_EXCHANGES) break;
    const junction = await loadJunction(vhost, name, policies).catch((error) => {
      if (name !== root && hasStatus(error, 404)) return null;
      throw error;
    });
    graph.set(name, junction);
    for (const binding of junction?.bindings ?? [])
      if (binding.destination_type === 'exchange') names.add(binding.destination);
    if (junction?.alternate) names.add(junction.alternate);
  }
  return graph;
}

/** @param {string} vhost @param {string} name @returns {Promise<Trial>} */
async function loadTrial(vhost, name) {
  if (!parameter('try')) return null;
  try {
    return await post(path`exchanges/${vhost}/${name}/route`, {
      routing_key: parameter('key'),
      headers: parsePairs(parameter('headers').replaceAll(';', '\n')),
    });
  } catch (error) {
    return { queues: [], error: explain(error) };
  }
}

/** A tree. An exchange that comes up again is named but not unfolded. @param {string} vhost @param {string} root @param {Map<string, Junction | null>} graph @param {Trial} trial */
function picture(vhost, root, graph, trial) {
  const [reached, unfolded] = [new Set(trial?.queues), new Set()];
  const isReached = (/** @type {Binding} */ binding) =>
    binding.destination_type === 'queue' && reached.has(binding.destination);

  /** @param {string} name @param {Child} [action] @returns {Child} */
  function exchangeView(name, action) {
    const junction = graph.get(name);
    const box = h(
      'div.end',
      h(
        'span.box.exchange',
        exchangeLink({ vhost, name }),
        junction === null ? badge('missing', 'bad') : muted(junction?.exchange.type),
      ),
      action,
    );
    if (!junction || unfolded.has(name)) return box;
    unfolded.add(name);
    const { bindings, alternate } = junction;
    const shown =
      bindings.length > MOST_BRANCHES && !parameter('all')
        ? bindings.toSorted((left, right) => Number(isReached(right)) - Number(isReached(left))).slice(0, MOST_BRANCHES)
        : bindings;
    return [
      box,
      h(
        'ul',
        shown.map(branch),
        shown.length < bindings.length &&
          h(
            'li',
            h(
              'span.edge',
              button(`Show all ${number(bindings.length)}`, () => setParameters({ all: 1 }), 'small'),
            ),
          ),
        alternate && h('li.alternate', h('span.edge', muted('if nothing matches')), exchangeView(alternate)),
      ),
    ];
  }

  /** @param {Binding} binding */
  function branch(binding) {
    const { destination: name, destination_type } = binding;
    const end =
      destination_type === 'exchange'
        ? exchangeView(name, unbindButton(binding))
        : h(
            'div.end',
            h(
              'span.box',
              { class: trial && (isReached(binding) ? 'reached' : 'missed') },
              queueLink({ vhost, name }),
              muted(isReached(binding) ? 'reached' : 'queue'),
            ),
            unbindButton(binding),
          );
    return h('li', h('span.edge', bindingTerms(binding)), end);
  }

  return h('div.scroll', h('div.tree', exchangeView(root)));
}

/** @param {Record<string, string>} values */
const attempt = (values) => setParameters({ ...values, try: 1 });

/** @param {string} vhost @param {Trial} trial */
function trialCard(vhost, trial) {
  const outcome = () => {
    if (!trial) return h('p.more', 'Shows the queues that a message would reach. Nothing is published.');
    if (trial.error) return notice('bad', trial.error);
    if (!trial.queues.length)
      return notice('warn', 'It would reach no queue, and be dropped. Add a binding, or try another key.');
    const names = trial.queues.slice(0, MOST_BRANCHES).map((name, at) => [at > 0 && ', ', queueLink({ vhost, name })]);
    return notice(
      'good',
      `It would reach ${count(trial.queues.length, 'queue')}: `,
      names,
      trial.queues.length > MOST_BRANCHES && ' and more',
    );
  };
  return card('Try a routing key', [
    h(
      'form.inline',
      { onsubmit: submitting(attempt), oninput: (event) => event.target.name === 'key' && attempt(valuesOf(event)) },
      input('Routing key', 'key', { value: parameter('key') }),
      input('Headers', 'headers', { value: parameter('headers'), placeholder: 'name = value; other = 2' }),
      h('button', 'Try'),
    ),
    h('div', { role: 'status' }, outcome()),
  ]);
}

/** @param {string} vhost @param {string} name @returns {Page} */
export function exchangePage(vhost, name) {
  const isDefault = name === exchangeName('');
  const submit = () => remove(path`exchanges/${vhost}/${name}`).then(() => go('exchanges'));

  /** @param {[Map<string, Junction | null>, Binding[], Trial]} data */
  function view([graph, incoming, trial]) {
    const { exchange, bindings, alternate } = /** @type {Junction} */ (graph.get(name));
    const delayed = exchange.messages_delayed ? count(exchange.messages_delayed, 'delayed message') : '';
    const askToDelete = () =>
      confirm(
        `Delete ${name}?`,
        `This deletes the exchange with its ${count(bindings.length + incoming.length, 'binding')}${delayed && ` and ${delayed}`}. A client that publishes to it gets an error.`,
        'Delete',
        submit,
        'The exchange is deleted.',
      );
    const bare = isDefault
      ? empty(
          'Every queue, by its name',
          'The default exchange takes no bindings. Use a queue’s name as the routing key.',
        )
      : empty('No bindings', 'Messages published here are dropped. Add a binding to a queue.');
    return [
      heading(
        name,
        [
          link('Exchange', 'exchanges'),
          ` in vhost ${vhost} `,
          badge(exchange.type),
          ' ',
          exchangeFlags(exchange),
          ' ',
          exchange.policy && badge(`policy ${exchange.policy}`),
          ' ',
          delayed && badge(delayed, 'info'),
          ' ',
          pairs(exchange.arguments),
        ],
        !exchange.internal && button('Publish', () => askToPublish(vhost, name)),
        !name.startsWith('amq.') && button('Delete', askToDelete, 'danger'),
      ),
      trialCard(vhost, trial),
      card(
        'Where its bindings lead',
        bindings.length || alternate ? picture(vhost, name, graph, trial) : bare,
        !isDefault && button('Add a binding', () => askToBind(vhost, { source: name }), 'small'),
      ),
      incoming.length > 0 && card('Bindings to this exchange', incomingTable(incoming)),
    ];
  }

  return {
    title: name,
    load: () =>
      Promise.all([
        loadGraph(vhost, name),
        get(path`exchanges/${vhost}/${name}/bindings/destination`),
        loadTrial(vhost, name),
      ]),
    view,
  };
}
