// A browser tab, used as a person would use it: by roles, labels and words.

const assert = require('node:assert/strict');

const VIEWPORT = { width: 1100, height: 700 };

class Tab {
  /** Exceptions, breaches of the content security policy, alerts, and requests to anywhere else. */
  faults = [];

  static async open(browser, cluster) {
    const page = await browser.newPage({ viewport: VIEWPORT });
    page.setDefaultTimeout(20_000);
    return new Tab(page, cluster);
  }

  constructor(page, cluster) {
    Object.assign(this, { page, cluster, dialog: page.getByRole('dialog') });
    page.on('pageerror', (error) => this.faults.push(error.stack));
    page.on('console', (line) => /Content Security Policy/i.test(line.text()) && this.faults.push(line.text()));
    page.on('request', (request) => request.url().startsWith(cluster.url) || this.faults.push(request.url()));
    page.on('dialog', (alert) => this.faults.push(`alert: ${alert.message()}`) && alert.dismiss());
  }

  /** Logs out, for the next story. */
  async leave() {
    await this.page.keyboard.press('Escape');
    await this.page.setViewportSize(VIEWPORT);
    const logOut = this.page.getByRole('button', { name: 'Log out' });
    if (await logOut.count()) await logOut.press('Enter');
    assert.deepEqual(this.faults.splice(0), []);
  }

  go(route) {
    return this.page.goto(`${this.cluster.url}#/${route}`);
  }

  async logIn(route, name = 'guest', password = name) {
    await this.go(route);
    await this.enter({ User: name, Password: password });
    await this.page.keyboard.press('Enter');
  }

  region(name) {
    return this.page.getByRole('region', { name, exact: true });
  }

  sees(text, within = this.page) {
    return within.getByText(text).filter({ visible: true }).first().waitFor();
  }

  press(name, within = this.page) {
    return within.getByRole('button', { name, exact: true }).click();
  }

  follow(name, within = this.page) {
    return within.getByRole('link', { name, exact: true }).click();
  }

  async enter(values, within = this.page) {
    for (const [label, value] of Object.entries(values)) await within.getByLabel(label, { exact: true }).fill(value);
  }

  /** Opens a dialog, fills it in, submits it and waits for it to close. */
  async act(opener, values, action = opener, within = this.page) {
    await this.press(opener, within);
    await this.enter(values, this.dialog);
    await this.press(action, this.dialog);
    await this.dialog.waitFor({ state: 'detached' });
  }
}

module.exports = { Tab };
