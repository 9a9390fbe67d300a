const assert = require('node:assert/strict');
const { readFile } = require('node:fs/promises');

const choose = (tab, text) =>
  tab.page
    .getByLabel('File')
    .setInputFiles({ name: 'saved.json', mimeType: 'application/json', buffer: Buffer.from(text) });

module.exports = {
  async 'an exchange draws its bindings through other exchanges, and marks what a key reaches'(tab, cluster) {
    await Promise.all([cluster.declare('europe'), cluster.declare('audit')]);
    await tab.logIn('exchanges');
    await tab.press('Add an exchange');
    await tab.dialog.getByLabel('Type').selectOption('topic');
    await tab.enter({ Name: 'events' });
    await tab.press('Add exchange');
    await tab.act('Add a binding', { Named: 'europe', 'Routing key': '*.eu' }, 'Bind');
    await cluster.api('POST', 'bindings/%2F/e/events/e/amq.fanout', { routing_key: 'order.#' });
    await cluster.api('POST', 'bindings/%2F/e/amq.fanout/q/audit');
    await cluster.api('POST', 'bindings/%2F/e/amq.fanout/e/events');
    await tab.enter({ 'Routing key': 'order.us' });
    await tab.sees('It would reach 1 queue: audit');
    assert.deepEqual(await tab.page.locator('.reached a').allInnerTexts(), ['audit']);
    await tab.act('Unbind', {}, 'Unbind', tab.page.getByRole('listitem').filter({ hasText: '*.eu' }));
    await tab.enter({ 'Routing key': 'user.eu' });
    await tab.sees('It would reach no queue');
  },

  async 'the policy editor previews, names a mistake, and asks before it takes copies away'(tab, cluster) {
    await cluster.declare('ha.edited');
    await tab.logIn('policies');
    await tab.follow('Add a policy');
    await tab.enter({ Name: 'thin', Pattern: '^ha\\.edited$', Priority: '5', Settings: 'max-length = many' });
    await tab.sees('max-length must be a whole number', tab.region('Preview'));
    await tab.enter({ Settings: 'delivery-limit = 3' });
    await tab.sees('1 queue would have fewer copies.', tab.region('Preview'));
    await tab.sees('2 → 1', tab.region('Preview'));
    await tab.press('Save');
    await tab.press('Cancel');
    assert.equal((await cluster.queue('ha.edited')).policy, 'two');
    await tab.press('+ Copies on all nodes');
    await tab.sees('2 → 3', tab.region('Preview'));
    await tab.press('Save');
    await tab.sees('The policy is saved.');
    assert.deepEqual((await cluster.queue('ha.edited')).effective_policy_definition, {
      'delivery-limit': 3,
      'ha-mode': 'all',
    });
    await tab.go('queues/%2F/ha.edited');
    await tab.follow('thin', tab.region('Policy in effect'));
    await tab.act('Delete', {});
    assert.equal((await cluster.queue('ha.edited')).policy, 'two');
  },

  async 'exported definitions bring a deleted queue back, even when saved with a BOM'(tab, cluster) {
    await cluster.declare('exported');
    await tab.logIn('definitions');
    const [download] = await Promise.all([tab.page.waitForEvent('download'), tab.press('Download')]);
    const text = await readFile(await download.path(), 'utf8');
    await cluster.api('DELETE', 'queues/%2F/exported');
    await choose(tab, '{"queues": [');
    await tab.sees('Choose a JSON file');
    await choose(tab, `\uFEFF${text}\r\n`);
    await tab.sees('Nothing has changed yet.');
    assert.equal(await cluster.queue('exported'), null);
    await tab.act('Import', {});
    assert.ok(await cluster.queue('exported'));
  },
};
