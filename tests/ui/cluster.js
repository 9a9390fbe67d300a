// Three real nodes, run by `leveret local`, and their HTTP API.

const { execFile, spawn } = require('node:child_process');
const { once } = require('node:events');
const { mkdtempSync, rmSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { setTimeout: pause } = require('node:timers/promises');
const { promisify } = require('node:util');

const FIRST_PORT = Number(process.env.LEVERET_UI_TEST_PORT ?? 26700);
const [AMQP_PORT, HTTP_PORT, CLUSTER_PORT] = [0, 10, 20].map((offset) => FIRST_PORT + offset);
const PATIENCE_MS = 30_000;

/** Gives the first result that is truthy. */
async function until(what, probe) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    const result = await probe();
    if (result) return result;
    if (Date.now() > deadline) throw new Error(`waited in vain until ${what}`);
    await pause(50);
  }
}

class Cluster {
  url = `http://127.0.0.1:${HTTP_PORT}/`;
  amqpUrl = `amqp://127.0.0.1:${AMQP_PORT}`;
  folder = mkdtempSync(join(tmpdir(), 'leveret-ui-'));

  async start() {
    const ports = ['--amqp-port', AMQP_PORT, '--http-port', HTTP_PORT, '--cluster-port', CLUSTER_PORT].map(String);
    this.process = spawn(process.env.LEVERET, ['local', '--data-dir', this.folder, ...ports]);
    let output = '';
    for (const stream of [this.process.stdout, this.process.stderr]) stream.on('data', (text) => (output += text));
    await until('the cluster is ready', () => {
      if (this.process.exitCode !== null) throw new Error(`the cluster did not start:\n${output}`);
      return output.includes('The cluster is ready');
    });
  }

  async stop() {
    if (this.process?.exitCode === null) {
      this.process.kill('SIGINT');
      await once(this.process, 'exit');
    }
    rmSync(this.folder, { recursive: true, force: true });
  }

  /** Gives `null` for what does not exist. */
  async api(method, path, body) {
    const headers = { authorization: `Basic ${btoa('guest:guest')}` };
    const response = await fetch(`${this.url}api/${path}`, {
      method,
      headers,
      ...(body && { body: JSON.stringify(body) }),
    });
    const text = await response.text();
    if (response.status === 404 && method === 'GET') return null;
    if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${text}`);
    return text && JSON.parse(text);
  }

  declare(name, settings) {
    return this.api('PUT', `queues/%2F/${encodeURIComponent(name)}`, { durable: true, ...settings });
  }

  queue(name) {
    return this.api('GET', `queues/%2F/${encodeURIComponent(name)}`);
  }

  publish(queue, body, headers) {
    const message = {
      routing_key: queue,
      payload: Buffer.from(body).toString('base64'),
      payload_encoding: 'base64',
      properties: { delivery_mode: 2, headers },
    };
    return this.api('POST', 'exchanges/%2F/amq.default/publish', message);
  }

  async kill(node) {
    process.kill(Number((await this.api('GET', `nodes/${node}`)).os_pid), 'SIGKILL');
  }

  revive(node) {
    return promisify(execFile)(process.env.LEVERET, ['local', 'start', node, '--data-dir', this.folder]);
  }
}

module.exports = { Cluster, until };
