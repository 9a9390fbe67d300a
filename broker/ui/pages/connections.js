import { get, path, remove } from '../core/api.js';
import { h } from '../core/dom.js';
import { bytes, count, number, time } from '../core/format.js';
import { go, parameter } from '../core/route.js';
import { may, state } from '../core/state.js';
import { Chart } from '../parts/chart.js';
import { activityBadge, CHANNEL_COLUMNS, clientEnd } from '../parts/clients.js';
import { confirm } from '../parts/dialog.js';
import { button, card, facts, flags, heading, link, muted, pairs } from '../parts/elements.js';
import { listView, loadList, loadVhostNames, vhostColumn } from '../parts/table.js';

/** @import { Channel, Connection, Page, Paged } from '../core/types.js' */

/** @param {number | undefined} rate */
const throughput = (rate) => `${bytes(rate)}/s`;

/** @param {[Paged<Connection>, string[]]} data */
const listOf = ([list, vhosts]) => [
  heading('Connections', count(list.total_count, 'connection') + (may('monitoring') ? '' : ' of your own')),
  h(
    'section.card',
    listView({
      noun: 'connections',
      list,
      vhosts,
      columns: [
        {
          title: 'Client',
          sort: 'name',
          cell: ({ name, user_provided_name, ssl }) => [
            link(clientEnd(name), 'connections', name),
            ' ',
            muted(user_provided_name),
            ' ',
            flags({ TLS: ssl }),
          ],
        },
        ...vhostColumn(vhosts),
        { title: 'User', sort: 'user', cell: (connection) => connection.user },
        { title: 'Node', sort: 'node', kind: 'wide', cell: (connection) => connection.node },
        { title: 'State', sort: 'state', cell: (connection) => activityBadge(connection.state) },
        { title: 'Channels', sort: 'channels', kind: 'number wide', cell: (connection) => number(connection.channels) },
        {
          title: 'In',
          sort: 'recv_oct_details.rate',
          kind: 'number wide',
          cell: (connection) => throughput(connection.recv_oct_details.rate),
        },
        {
          title: 'Out',
          sort: 'send_oct_details.rate',
          kind: 'number wide',
          cell: (connection) => throughput(connection.send_oct_details.rate),
        },
        {
          title: 'Since',
          sort: 'connected_at',
          kind: 'number wide',
          cell: (connection) => time(connection.connected_at),
        },
      ],
      advice: 'Point an AMQP 0-9-1 client at any node, or try leveret perf.',
    }),
  ),
];

/** @returns {Page} */
export const connectionsPage = () => ({
  title: 'Connections',
  load: () =>
    Promise.all([
      loadList(parameter('vhost') ? path`vhosts/${parameter('vhost')}/connections` : 'connections'),
      loadVhostNames(),
    ]),
  view: listOf,
});

/** @param {Connection} connection */
function askToClose({ name, channels }) {
  const submit = () => remove(path`connections/${name}`).then(() => go('connections'));
  confirm(
    `Close the connection from ${clientEnd(name)}?`,
    `Its ${count(channels, 'channel')} will close, its unacked messages go back to their queues, and its exclusive queues are deleted.`,
    'Close connection',
    submit,
    'The connection is closed.',
  );
}

/** @param {string} name @returns {Page} */
export function connectionPage(name) {
  /** @type {Chart<Connection>} */
  const traffic = new Chart('Traffic', throughput, {
    'From the client': (own) => own.recv_oct_details.rate,
    'To the client': (own) => own.send_oct_details.rate,
  });

  async function load() {
    const data = await Promise.all([get(path`connections/${name}`), loadList(path`connections/${name}/channels`)]);
    traffic.record(data[0]);
    return data;
  }

  /** @param {[Connection, Paged<Channel>]} data */
  function view([connection, list]) {
    const { capabilities: _, ...client } = connection.client_properties;
    return [
      heading(
        connection.user_provided_name ?? clientEnd(name),
        [link('Connection', 'connections'), ` ${name} `, activityBadge(connection.state)],
        (may('administrator') || connection.user === state.user?.name) &&
          button('Close', () => askToClose(connection), 'danger'),
      ),
      h(
        'div.columns',
        traffic.view(),
        card(
          'Details',
          facts({
            User: `${connection.user} in vhost ${connection.vhost}, by ${connection.auth_mechanism}`,
            Node: connection.node,
            Since: time(connection.connected_at),
            TLS: connection.ssl_protocol ?? 'no',
            Certificate: connection.peer_cert_subject,
            Heartbeat: connection.timeout ? `${connection.timeout} s` : 'off',
            'Largest frame': bytes(connection.frame_max),
            Client: pairs(client),
          }),
        ),
      ),
      card(
        'Channels',
        listView({
          noun: 'channels',
          list,
          columns: CHANNEL_COLUMNS,
          advice: 'The client has to open one before it can publish or consume.',
        }),
      ),
    ];
  }

  return { title: `Connection ${clientEnd(name)}`, load, view };
}
