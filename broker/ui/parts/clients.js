// The tables of channels and consumers, which several pages show.

import { number, rate, rateOf } from '../core/format.js';
import { badge, flags, link, queueLink } from './elements.js';
import { shortTable } from './table.js';

/** @import { Channel, Consumer } from '../core/types.js' */

/** @param {string} state */
export const activityBadge = (state) =>
  badge(state, state === 'running' ? 'good' : state === 'blocked' ? 'bad' : 'warn');

/** The node's own end of a name is the same for all of its clients. @param {string} name */
export const clientEnd = (name) => name.replace(/ -> \S+/, '');

/** @param {Channel} channel */
export const channelModes = (channel) => flags({ confirms: channel.confirm, transactions: channel.transactional });

/** @type {import('./table.js').Column<Channel>[]} */
export const CHANNEL_COLUMNS = [
  { title: 'Channel', sort: 'name', cell: ({ name }) => link(clientEnd(name), 'channels', name) },
  { title: 'User', sort: 'user', kind: 'wide', cell: (channel) => channel.user },
  {
    title: 'State',
    sort: 'state',
    cell: (channel) => [activityBadge(channel.state), ' ', channelModes(channel)],
    kind: 'wide',
  },
  {
    title: 'Consumers',
    sort: 'consumer_count',
    kind: 'number wide',
    cell: (channel) => number(channel.consumer_count),
  },
  {
    title: 'Unacked',
    sort: 'messages_unacknowledged',
    kind: 'number',
    cell: (channel) => number(channel.messages_unacknowledged),
  },
  {
    title: 'Unconfirmed',
    sort: 'messages_unconfirmed',
    kind: 'number wide',
    cell: (channel) => number(channel.messages_unconfirmed),
  },
  {
    title: 'In',
    sort: 'message_stats.publish_details.rate',
    kind: 'number',
    cell: (channel) => rate(rateOf(channel.message_stats, 'publish')),
  },
  {
    title: 'Out',
    sort: 'message_stats.deliver_get_details.rate',
    kind: 'number',
    cell: (channel) => rate(rateOf(channel.message_stats, 'deliver_get')),
  },
];

/** @param {Consumer[]} consumers @param {'queue' | 'channel'} otherEnd @param {import('../core/dom.js').Child} otherwise */
export const consumerTable = (consumers, otherEnd, otherwise) =>
  shortTable(
    [
      otherEnd === 'queue'
        ? { title: 'Queue', cell: (consumer) => queueLink(consumer.queue) }
        : { title: 'Channel', cell: ({ channel_details: { name } }) => link(clientEnd(name), 'channels', name) },
      {
        title: 'Tag',
        kind: 'wide',
        cell: (consumer) => [
          consumer.consumer_tag,
          ' ',
          flags({
            'auto-ack': !consumer.ack_required,
            exclusive: consumer.exclusive,
            waiting: consumer.activity_status === 'waiting',
          }),
        ],
      },
      { title: 'Prefetch', kind: 'number', cell: (consumer) => consumer.prefetch_count || 'no limit' },
    ],
    consumers,
    otherwise,
  );
