// An ordinary amqplib application: publishes with confirms through one node and consumes through another.
//
// Usage: shop.js DECLARE_URL PUBLISH_URL CONSUME_URL. It prints "running" once messages flow, goes on until
// its input ends and a little longer, and fails if a confirmed message is lost or a channel closes.
"use strict";

const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const amqp = require("amqplib");

const QUEUE = "events_#ha#_";
const BATCH = 50;
const BATCHES_BEFORE_AND_AFTER = 10;
const PATIENCE_MS = 30_000;

async function declare(url) {
  const connection = await amqp.connect(url);
  const channel = await connection.createChannel();
  await channel.assertExchange("shop", "topic", { durable: true });
  await channel.assertQueue(QUEUE, { durable: true, maxPriority: 10, expires: 600_000 });
  await channel.bindQueue(QUEUE, "shop", "com.shop.#");
  await connection.close();
}

// Returns how many messages were confirmed. A nack throws.
async function publish(url) {
  const connection = await amqp.connect(url);
  const channel = await connection.createConfirmChannel();
  channel.on("return", () => assert.fail("a message was returned"));
  process.stdin.resume();
  let count = 0;
  for (let left = BATCHES_BEFORE_AND_AFTER; left > 0; left -= Number(process.stdin.readableEnded)) {
    for (const end = count + BATCH; count < end; count++) {
      const options = { persistent: true, mandatory: true, priority: count % 10 };
      channel.publish("shop", "com.shop.order.placed", Buffer.from(String(count)), options);
    }
    await channel.waitForConfirms();
    if (count === BATCH * BATCHES_BEFORE_AND_AFTER) console.log("running");
  }
  await connection.close();
  return count;
}

async function main([declareUrl, publishUrl, consumeUrl]) {
  await declare(declareUrl);
  const received = new Set();
  const connection = await amqp.connect(consumeUrl);
  const channel = await connection.createChannel();
  await channel.prefetch(20);
  await channel.consume(QUEUE, (message) => {
    assert.ok(message, "the consumer was cancelled");
    const number = Number(message.content);
    assert.ok(message.fields.redelivered || !received.has(number), `message ${number} came again without the flag`);
    received.add(number);
    channel.ack(message);
  });
  const confirmed = await publish(publishUrl);
  for (const deadline = Date.now() + PATIENCE_MS; received.size < confirmed; await sleep(20)) {
    assert.ok(Date.now() < deadline, `${confirmed - received.size} messages are lost`);
  }
  await channel.close();
  await connection.close();
  console.log(`${confirmed} confirmed, all received`);
}

// An error on a connection or a channel has no handler, and so ends the process.
main(process.argv.slice(2));
