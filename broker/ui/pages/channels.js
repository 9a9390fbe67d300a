import { get, path } from '../core/api.js';
import { h } from '../core/dom.js';
import { count, number } from '../core/format.js';
import { parameter } from '../core/route.js';
import { may } from '../core/state.js';
import { rateChart } from '../parts/chart.js';
import { activityBadge, CHANNEL_COLUMNS, channelModes, clientEnd, consumerTable } from '../parts/clients.js';
import { card, empty, figures, heading, link } from '../parts/elements.js';
import { listView, loadList, loadVhostNames } from '../parts/table.js';

/** @import { Channel, Page, Paged } from '../core/types.js' */

/** @param {[Paged<Channel>, string[]]} data */
const listOf = ([list, vhosts]) => [
  heading('Channels', count(list.total_count, 'channel') + (may('monitoring') ? '' : ' of your own')),
  h(
    'section.card',
    listView({
      noun: 'channels',
      list,
      vhosts,
      columns: CHANNEL_COLUMNS,
      advice: ['Clients open them on their ', link('connections', 'connections'), '.'],
    }),
  ),
];

/** @returns {Page} */
export const channelsPage = () => ({
  title: 'Channels',
  load: () =>
    Promise.all([
      loadList(parameter('vhost') ? path`vhosts/${parameter('vhost')}/channels` : 'channels'),
      loadVhostNames(),
    ]),
  view: listOf,
});

/** @param {string} name @returns {Page} */
export function channelPage(name) {
  const rates = rateChart();

  async function load() {
    const channel = await get(path`channels/${name}`);
    rates.record(channel.message_stats);
    return channel;
  }

  /** @param {Channel} channel */
  const view = (channel) => [
    heading(clientEnd(name), [
      'Channel of ',
      link('a connection', 'connections', channel.connection_details.name),
      ` by ${channel.user} to ${channel.node}, in vhost ${channel.vhost} `,
      activityBadge(channel.state),
      ' ',
      channelModes(channel),
    ]),
    figures({
      Unacked: number(channel.messages_unacknowledged),
      Unconfirmed: number(channel.messages_unconfirmed),
      Prefetch: channel.prefetch_count || 'no limit',
      Consumers: number(channel.consumer_count),
    }),
    h(
      'div.columns',
      rates.view(),
      card(
        'Consumers',
        consumerTable(
          channel.consumer_details ?? [],
          'queue',
          empty('No consumers', 'This channel has not subscribed to a queue.'),
        ),
      ),
    ),
  ];

  return { title: `Channel ${clientEnd(name)}`, load, view };
}
