const assert = require('node:assert/strict');
const { until } = require('../cluster.js');

/** What the map shows of a queue on n1, n2 and n3. */
const places = (tab, queue) => tab.page.getByRole('row').filter({ hasText: queue }).locator('.place').allInnerTexts();

module.exports = {
  async 'a killed node shows as down, and its queue heals, without a reload'(tab, cluster) {
    await cluster.declare('ha.orders', { node: 'n3' });
    await cluster.declare('lonely', { node: 'n3' });
    await cluster.publish('ha.orders', 'kept');
    await tab.logIn('');
    await tab.sees('All queues have their copies.', tab.region('Safety'));
    await tab.sees('1 durable queue has no mirror', tab.region('Safety'));
    let loads = 0;
    tab.page.on('load', () => (loads += 1));
    await tab.follow('Cluster');
    await tab.sees('Raft leader');
    assert.equal((await places(tab, 'ha.orders'))[2], 'leader');

    await cluster.kill('n3');
    await tab.sees('n3 went down', tab.region('Recent events'));
    await tab.sees(/1 queue failed over to n[12]/, tab.region('Recent events'));
    await tab.sees('down', tab.region('Node n3'));
    await until(
      'n1 and n2 hold the queue',
      async () => (await places(tab, 'ha.orders')).slice(0, 2).toSorted().join() === 'leader,mirror',
    );
    await tab.follow('Overview');
    await tab.sees('1 queue is down.', tab.region('Safety'));
    await tab.sees("lonely is down: its leader's node n3 is down, and it has no mirror", tab.region('Safety'));
    await tab.follow('lonely');
    await tab.press('Force promotion');
    await tab.sees('the queue starts empty', tab.dialog);
    await tab.press('Cancel');
    await tab.follow('Overview');

    await cluster.revive('n3');
    await tab.sees('All queues have their copies.', tab.region('Safety'));
    await tab.sees('running', tab.region('Node n3'));
    assert.equal(loads, 0);
  },

  async 'a page whose own node dies says so, claims no safety, and recovers'(tab, cluster) {
    await tab.logIn('');
    await tab.sees('All queues have their copies.', tab.region('Safety'));
    await cluster.kill('n1');
    await tab.sees('Node n1 does not answer.');
    assert.equal(await tab.page.getByText('All queues have their copies').count(), 0);
    assert.equal(await tab.page.getByRole('link', { name: /^Open n[23]$/ }).count(), 2);
    await cluster.revive('n1');
    await tab.sees('All queues have their copies.', tab.region('Safety'));
  },

  async 'a drained node hands over its queues, and gets some back by a rebalance'(tab, cluster) {
    for (const number of [1, 2, 3, 4]) await cluster.declare(`ha.spread.${number}`, { node: 'n2' });
    await tab.logIn('cluster');
    await tab.act('Drain', {}, 'Drain', tab.region('Node n2'));
    await tab.sees('drained', tab.region('Node n2'));
    await tab.sees('leads 0', tab.region('Node n2'));
    await tab.press('Revive');
    await tab.sees('running', tab.region('Node n2'));
    await tab.act('Rebalance', {});
    await tab.sees(/leads [1-9]/, tab.region('Node n2'));
  },

  async 'a mirror that waits for an order is named on the overview, and syncs at a click'(tab, cluster) {
    await cluster.declare('by-hand', { node: 'n1' });
    await cluster.publish('by-hand', 'old');
    await cluster.api('PUT', 'policies/%2F/by-hand', {
      pattern: '^by-hand$',
      definition: { 'ha-mode': 'all', 'ha-sync-mode': 'manual' },
    });
    await tab.logIn('');
    await tab.sees(/by-hand has 1 of 3 copies: n\d is behind/, tab.region('Safety'));
    await tab.follow('by-hand');
    await tab.press('Sync now');
    await tab.sees('3 of 3');
  },
};
