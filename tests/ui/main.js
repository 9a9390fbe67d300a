// Runs every story one after the other, in one tab and on one cluster.

const { after, before, test } = require('node:test');
const { chromium } = require('playwright-core');
const { Cluster } = require('./cluster.js');
const { Tab } = require('./tab.js');

const cluster = new Cluster();
let browser, tab;

before(async () => {
  await cluster.start();
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ['--disable-gpu', '--disable-quic'] });
  tab = await Tab.open(browser, cluster);
  const definition = { 'ha-mode': 'exactly', 'ha-params': 2 };
  await cluster.api('PUT', 'policies/%2F/two', { pattern: '^ha\\.', 'apply-to': 'queues', definition });
});

after(async () => {
  await browser?.close();
  await cluster.stop();
});

// The failures come first, while the map is small, and the 10,000 queues last.
for (const topic of ['failover', 'access', 'messages', 'topology', 'lists']) {
  for (const [behaviour, story] of Object.entries(require(`./stories/${topic}.js`))) {
    test(behaviour, async () => {
      try {
        await story(tab, cluster);
      } catch (error) {
        console.error(`The page showed:\n${await tab.page.locator('body').innerText()}`);
        throw error;
      } finally {
        await tab.leave();
      }
    });
  }
}
