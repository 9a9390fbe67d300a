const assert = require('node:assert/strict');

const sections = (tab) => tab.page.getByRole('navigation', { name: 'Sections' }).getByRole('link').allInnerTexts();

module.exports = {
  async 'a link leads through the login form, and the browser keeps no credential of its own'(tab, cluster) {
    await tab.logIn('queues?q=lonely', 'guest', 'wrong');
    await tab.sees('The name or the password is wrong.');
    await tab.enter({ Password: 'guest' });
    await tab.press('Log in');
    await tab.sees('1–1 of 1');
    const response = await tab.page.reload();
    await tab.sees('1–1 of 1');
    assert.match(response.headers()['content-security-policy'], /default-src 'none'; script-src 'self';/);
    assert.deepEqual(await tab.page.context().cookies(), []);
    assert.equal(
      await tab.page.evaluate(
        async (url) => (await fetch(`${url}api/whoami`, { credentials: 'omit' })).status,
        cluster.url,
      ),
      401,
    );
    await tab.press('Log out');
    await tab.page.reload();
    await tab.sees('Log in');
  },

  async 'an administrator sets up a vhost and a user, who then has only its own rights'(tab, cluster) {
    await tab.logIn('vhosts');
    await tab.act('Add a vhost', { Name: 'shop/eu' }, 'Add vhost');
    await tab.act('Set limits', { Queues: '7' }, 'Save');
    assert.deepEqual((await cluster.api('GET', 'vhost-limits/shop%2Feu'))[0].value, { 'max-queues': 7 });
    await tab.follow('Users');
    await tab.press('Add a user');
    await tab.enter({ Name: 'reader', Password: 'pässword', 'Password again': 'pässword' });
    await tab.page.getByLabel(/^management/).check();
    await tab.press('Add user');
    await tab.press('Grant', tab.region('Permissions'));
    await tab.dialog.getByRole('combobox').selectOption('shop/eu');
    await tab.enter({ Configure: '^$' });
    await tab.press('Save');
    await tab.sees('^$', tab.region('Permissions'));
    // An edit without a new password keeps the old one.
    await tab.act('Edit', {}, 'Save', tab.page.locator('.heading'));
    await tab.press('Log out');

    await tab.logIn('queues', 'reader', 'pässword');
    await tab.sees('No queues');
    assert.deepEqual(await sections(tab), ['Overview', 'Queues', 'Exchanges', 'Connections', 'Channels', 'Policies']);
    await tab.press('Add a queue');
    await tab.enter({ Name: 'mine' });
    await tab.press('Add queue');
    await tab.sees(/refused for user 'reader'.*Ask an administrator/, tab.dialog);
    await tab.go('users');
    await tab.sees('This page needs the administrator tag');
    await tab.go('queues/%2F/lonely');
    await tab.sees('not authorised to access virtual host');
    await tab.go('');
    await tab.sees('There are no queues yet.');

    await cluster.api('DELETE', 'users/reader');
    await tab.sees('Your login is no longer accepted.');
  },

  async 'a vhost is deleted only by its typed name'(tab, cluster) {
    await cluster.api('PUT', 'vhosts/doomed');
    await tab.logIn('vhosts/doomed');
    await tab.press('Delete');
    await tab.enter({ 'Type its name to go ahead': 'other' });
    await tab.press('Delete', tab.dialog);
    await tab.sees('That is not its name.');
    assert.ok(await cluster.api('GET', 'vhosts/doomed'));
    await tab.enter({ 'Type its name to go ahead': 'doomed' });
    await tab.press('Delete', tab.dialog);
    await tab.sees('The vhost is deleted.');
    assert.equal(await cluster.api('GET', 'vhosts/doomed'), null);
  },
};
