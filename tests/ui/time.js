// See `time`. Each try starts from the list of users, and the median counts.

const { chromium } = require('playwright-core');

const TRIES = 5;
const PATIENCE_MS = 60_000;

/** Runs in the page. The text may be in a closed section. Measuring the page makes the browser lay it out. */
function open([route, text, patience]) {
  const hasText = () => document.body.textContent.includes(text) && document.body.offsetHeight > 0;
  const start = performance.now();
  return new Promise((resolve, reject) => {
    const observer = new MutationObserver(() => {
      if (!hasText()) return;
      observer.disconnect();
      resolve((performance.now() - start) / 1000);
    });
    if (hasText()) reject(new Error(`${text} was shown before ${route} was opened`));
    observer.observe(document.body, { childList: true, subtree: true });
    setTimeout(() => reject(new Error(`${route} did not show ${text}`)), patience);
    location.hash = `#/${route}`;
  });
}

async function main(url, route, text) {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ['--disable-gpu'] });
  try {
    const page = await browser.newPage();
    await page.goto(`${url}/#/users`);
    for (const field of ['input:not([type=password])', 'input[type=password]']) {
      await page.locator(field).first().fill('guest');
    }
    await page.keyboard.press('Enter');
    const seconds = [];
    while (seconds.length < TRIES) {
      await page.getByText('Add a user').first().waitFor();
      await page.waitForTimeout(300);
      seconds.push(await page.evaluate(open, [route, text, PATIENCE_MS]));
      await page.goto(`${url}/#/users`);
    }
    console.log(seconds.toSorted((left, right) => left - right)[TRIES >> 1]);
  } finally {
    await browser.close();
  }
}

void main(...process.argv.slice(2));
