const assert = require('node:assert/strict');
const { once } = require('node:events');
const amqp = require('amqplib');
const { until } = require('../cluster.js');

const MARKUP = '<img src=x onerror=alert(1)>';

async function fill(cluster, queue, count) {
  const connection = await amqp.connect(cluster.amqpUrl);
  const channel = await connection.createConfirmChannel();
  for (let at = 0; at < count; at++)
    channel.sendToQueue(queue, Buffer.from(`message ${at}`), { headers: { parity: at % 2 } });
  await channel.waitForConfirms();
  await connection.close();
}

const lengths = (cluster, ...names) => Promise.all(names.map(async (name) => (await cluster.queue(name)).messages));

const passFive = (call) => call.continue({ postData: { ...call.request().postDataJSON(), count: 5 } });

module.exports = {
  async 'a queue named <script> is text wherever it shows, as are its headers and bodies'(tab, cluster) {
    const isInert = async () => assert.equal(await tab.page.locator('body script, img[src=x]').count(), 0);
    await tab.logIn('queues');
    await tab.act('Add a queue', { Name: '<script>' }, 'Add queue');
    await tab.page.getByRole('heading', { name: '<script>' }).waitFor();
    await tab.act('Add a binding', { 'From exchange': 'amq.direct', 'Routing key': MARKUP }, 'Bind');
    await tab.act('Publish', { Body: `${MARKUP}<script>alert(2)</script>`, Headers: `note = ${MARKUP}` });
    await tab.follow('Messages');
    await tab.sees(`${MARKUP}<script>alert(2)</script>`, tab.page.locator('pre'));
    await tab.sees(`note = ${MARKUP}`);
    await isInert();
    for (const route of ['queues', 'cluster', 'exchanges/%2F/amq.direct']) {
      await tab.go(route);
      await tab.page.getByRole('link', { name: '<script>' }).waitFor();
      await isInert();
    }
    await tab.follow('<script>');
    await tab.act('Delete', {});
    assert.equal(await cluster.queue('<script>'), null);
    await tab.go('queues/%2F/%3Cscript%3E');
    await tab.sees('<script> is not here');
    await isInert();
  },

  async 'browsing indents JSON without rounding it, shows binary as hex, and takes nothing'(tab, cluster) {
    await cluster.declare('a b/c#?%');
    for (const body of ['{"id":12345678901234567890,"tags":[],"note":"a, {b}"}', [0, 255, 65], `x${'é'.repeat(9000)}`])
      await cluster.publish('a b/c#?%', body);
    await tab.logIn('queues');
    await tab.follow('a b/c#?%');
    await tab.follow('Messages');
    await tab.sees('3 messages, as of');
    const [json, binary, long] = await tab.page.locator('pre').allTextContents();
    assert.equal(json, '{\n  "id": 12345678901234567890,\n  "tags": [],\n  "note": "a, {b}"\n}');
    assert.match(binary, /^0000 {2}00 ff 41 +\.\.A$/);
    assert.equal(long, `x${'é'.repeat(8191)}`);
    assert.deepEqual(await lengths(cluster, 'a b/c#?%'), [3]);
  },

  async 'messages are filtered, paged, moved, and purged only after a yes'(tab, cluster) {
    await Promise.all([cluster.declare('source'), cluster.declare('target')]);
    await fill(cluster, 'source', 60);
    await tab.logIn('queues/%2F/source?tab=messages');
    await tab.enter({ Header: 'parity = 1' });
    await tab.press('Browse');
    await tab.sees('25 messages of');
    await tab.press('Show more');
    await tab.sees('30 messages of 60 looked at');
    await tab.act('Move', { 'To queues': 'target', 'At most': '20' });
    await tab.sees('Moved 20 messages.');
    assert.deepEqual(await lengths(cluster, 'source', 'target'), [40, 20]);
    await tab.sees('10 messages of 40 looked at');

    await tab.press('Purge');
    await tab.page.keyboard.press('Enter');
    await tab.dialog.waitFor({ state: 'detached' });
    assert.deepEqual(await lengths(cluster, 'source'), [40]);
    await tab.act('Purge', {});
    assert.deepEqual(await lengths(cluster, 'source'), [0]);
    await tab.sees('No message matches');
  },

  async 'a long move shows its progress, and stops when it is told to'(tab, cluster) {
    await Promise.all([cluster.declare('long'), cluster.declare('rest')]);
    await fill(cluster, 'long', 30);
    // Each call is cut to five messages, and the third is held until the move has been stopped.
    const calls = [];

    await tab.page.route('**/long/move', (call) => calls.push(call) !== 3 && passFive(call));
    await tab.logIn('queues/%2F/long');
    await tab.press('Move');
    await tab.enter({ 'To queues': 'rest' });
    await tab.press('Move', tab.dialog);
    await tab.sees('Moved 10 messages.', tab.dialog);
    await tab.press('Stop');
    await passFive(await until('the third call is made', () => calls[2]));
    await tab.sees('Stopped. Moved 15 messages.');
    assert.deepEqual(await lengths(cluster, 'long', 'rest'), [15, 15]);
    await tab.page.unrouteAll();
  },

  async 'dead letters say why they died, and go back by a redrive'(tab, cluster) {
    await cluster.declare('dead');
    await cluster.declare('work', { arguments: { 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': 'dead' } });
    await fill(cluster, 'work', 3);
    await cluster.api('POST', 'queues/%2F/work/get', { count: 3, ackmode: 'reject_requeue_false' });
    await until('they are dead', async () => (await lengths(cluster, 'work', 'dead')).join() === '0,3');
    await tab.logIn('queues/%2F/dead?tab=messages');
    await tab.sees('rejected in work');
    await tab.act('Redrive', {});
    assert.deepEqual(await lengths(cluster, 'work', 'dead'), [3, 0]);
  },

  async 'a consumer leads to its channel and its connection, which can be closed'(tab, cluster) {
    await cluster.declare('watched');
    await fill(cluster, 'watched', 5);
    const connection = await amqp.connect(cluster.amqpUrl, { clientProperties: { connection_name: MARKUP } });
    const closed = once(connection, 'close');
    const channel = await connection.createChannel();
    await channel.prefetch(2);
    await channel.consume('watched', () => {}, { consumerTag: 'watcher' });
    await tab.logIn('queues/%2F/watched');
    await tab.sees('Ready3Unacked2', tab.region('Queued messages'));
    await tab.region('Consumers').getByRole('link').click();
    await tab.follow('a connection');
    await tab.page.getByRole('heading', { name: MARKUP }).waitFor();
    await tab.act('Close', {}, 'Close connection');
    assert.match(String(await closed), /CONNECTION.FORCED/);
  },
};
