const assert = require('node:assert/strict');
const { until } = require('../cluster.js');

const PAGES = {
  '': 'Overview',
  cluster: 'Cluster',
  queues: 'Queues',
  'queues/%2F/ha.orders': 'ha.orders',
  exchanges: 'Exchanges',
  'exchanges/%2F/amq.default': 'amq.default',
  connections: 'Connections',
  channels: 'Channels',
  policies: 'Policies',
  'policies/%2F/two': 'two',
  users: 'Users',
  'users/guest': 'guest',
  vhosts: 'Vhosts',
  'vhosts/%2F': '/',
  definitions: 'Definitions',
};

const startsWith = (tab, name) =>
  until(`${name} is first`, async () => (await tab.page.locator('tbody a').allInnerTexts())[0] === name);

module.exports = {
  async 'every page fits a narrow screen'(tab) {
    await tab.page.setViewportSize({ width: 360, height: 700 });
    await tab.logIn('');
    for (const [route, name] of Object.entries(PAGES)) {
      await tab.go(route);
      await tab.page.getByRole('heading', { name, exact: true, level: 1 }).waitFor();
      assert.equal(await tab.page.evaluate(() => document.documentElement.scrollWidth), 360, name);
    }
  },

  async 'the keyboard reaches a queue, and a refresh disturbs neither focus nor typing'(tab) {
    const { keyboard } = tab.page;
    const focused = () => tab.page.locator(':focus').innerText();
    await tab.logIn('');
    await tab.region('Safety').waitFor();
    await keyboard.type('gq');
    await tab.sees('Add a queue');
    await keyboard.type('/lone');
    await tab.sees('1–1 of 1');
    await keyboard.type('ly');
    await until('the address has the search', () => tab.page.url().endsWith('q=lonely'));
    await until('the link has the focus', async () => {
      await keyboard.press('Tab');
      return (await focused()) === 'lonely';
    });
    await keyboard.press('Enter');
    await tab.page.getByRole('button', { name: 'Publish' }).press('Enter');
    await keyboard.type('half');
    for (let refreshes = 0; refreshes < 2; refreshes++) await tab.page.waitForResponse('**/bindings');
    await keyboard.type(' and half');
    assert.equal(await tab.dialog.getByRole('textbox', { name: 'Body' }).inputValue(), 'half and half');
    await keyboard.press('Escape');
    assert.equal(await focused(), 'Publish');
  },

  async '10,000 queues are searched, sorted and paged, with one page in the document'(tab, cluster) {
    const queues = Array.from({ length: 10_000 }, (_, at) => ({
      name: `q${String(at).padStart(4, '0')}`,
      durable: true,
      auto_delete: false,
      arguments: {},
    }));
    await cluster.api('PUT', 'vhosts/many');
    await cluster.api('POST', 'definitions/many', { queues });
    await cluster.api('POST', 'exchanges/many/amq.default/publish', {
      routing_key: 'q4321',
      payload: '',
      payload_encoding: 'string',
    });
    await tab.logIn('queues?vhost=many');
    await tab.sees('1–50 of 10,000');
    assert.equal(await tab.page.locator('tbody tr').count(), 50);
    await tab.follow('Last page');
    await startsWith(tab, 'q9950');
    await tab.follow('Ready');
    await startsWith(tab, 'q4321');
    await tab.enter({ 'Search queues': 'q777' });
    await tab.sees('1–10 of 10');
    await tab.press('Regex');
    await tab.enter({ 'Search queues': '(' });
    await tab.sees('no usable regular expression');
    await tab.enter({ 'Search queues': '^none' });
    await tab.press('Clear the search');
    await tab.sees('1–50 of 10,000');
  },
};
