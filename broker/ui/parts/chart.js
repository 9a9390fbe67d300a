// Live line charts. The API gives only the present, so the history starts when the page first asks.

import { h } from '../core/dom.js';
import { compact, duration, number, rate, rateOf, time } from '../core/format.js';
import { redraw } from '../core/state.js';
import { card } from './elements.js';

/** @import { Lengths, Stats } from '../core/types.js' */
/** @typedef {{at: number, values: (number | undefined)[]}} Sample */

/** The axis is the shortest of these that holds all samples. */
const SPANS_MS = [10_000, 30_000, 60_000, 120_000, 300_000, 600_000];
/** A line is not drawn across a longer silence. */
const GAP_MS = 8000;
const SIZE = 100;

/** A round number whose half is round too. @param {number} highest */
function ceiling(highest) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  return unit * ([2, 4, 6, 8, 10].find((step) => step * unit >= highest) ?? 10);
}

/** @template T */
export class Chart {
  /** @type {Sample[]} */
  #samples = [];
  /** Where the pointer is, from 0 to 1. @type {number | null} */
  #pointer = null;

  /** @param {string} title @param {(value: number | undefined) => string} format @param {Record<string, (subject: T) => number | undefined>} series */
  constructor(title, format, series) {
    this.title = title;
    this.format = format;
    this.series = series;
  }

  /** @param {T} subject */
  record(subject) {
    const at = Date.now();
    const kept = this.#samples.filter((sample) => sample.at > at - Math.max(...SPANS_MS));
    this.#samples = [...kept, { at, values: Object.values(this.series).map((read) => read(subject)) }];
  }

  clear() {
    this.#samples = [];
  }

  /** @param {PointerEvent} event */
  #point(event) {
    const { left, width } = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
    this.#pointer = event.type === 'pointerleave' ? null : (event.clientX - left) / width;
    redraw();
  }

  view() {
    const [samples, pointer, names] = [this.#samples, this.#pointer, Object.keys(this.series)];
    const end = samples.at(-1)?.at ?? 0;
    const span = SPANS_MS.find((length) => length >= end - (samples[0]?.at ?? 0)) ?? Math.max(...SPANS_MS);
    const top = ceiling(Math.max(0, ...samples.flatMap((sample) => sample.values.map((value) => value ?? 0))));
    const x = (/** @type {Sample} */ sample) => SIZE * (1 - (end - sample.at) / span);
    /** @param {Sample} sample @param {number} value */
    const place = (sample, value) => `${x(sample).toFixed(2)} ${(SIZE * (1 - value / top)).toFixed(2)}`;
    const pointed = pointer === null ? undefined : samples.find((sample) => x(sample) >= pointer * SIZE);
    const shown = pointed ?? samples.at(-1);

    const line = (/** @type {number} */ index) =>
      samples.map((sample, at) => {
        const [value, before] = [sample.values[index], samples[at - 1]];
        if (value === undefined) return '';
        const isJoined = before?.values[index] !== undefined && sample.at - before.at < GAP_MS;
        return (isJoined ? 'L' : 'M') + place(sample, value);
      });
    const track = (/** @type {PointerEvent} */ event) => this.#point(event);
    return card(
      this.title,
      h(
        'div.chart',
        h(
          'dl.legend',
          names.map((name, index) =>
            h('div', { class: `series-${index}` }, h('dt', name), h('dd', this.format(shown?.values[index]))),
          ),
        ),
        h(
          'div.y-axis',
          { 'aria-hidden': 'true' },
          [top, top / 2, 0].map((value) => h('span', compact(value))),
        ),
        h(
          'svg',
          {
            viewBox: `0 0 ${SIZE} ${SIZE}`,
            preserveAspectRatio: 'none',
            role: 'img',
            'aria-label': `${this.title}, over ${duration(span)}`,
            onpointermove: track,
            onpointerleave: track,
          },
          [0, SIZE / 2, SIZE].map((y) => h('line', { x1: 0, x2: SIZE, y1: y, y2: y })),
          names.map((_, index) => h('path', { class: `series-${index}`, d: line(index).join('') })).toReversed(),
          shown?.values
            .map(
              (value, index) =>
                value !== undefined && h('path.dot', { class: `series-${index}`, d: `M${place(shown, value)}h0` }),
            )
            .toReversed(),
          pointed && h('line.cursor', { x1: x(pointed), x2: x(pointed), y1: 0, y2: SIZE }),
        ),
        h('div.x-axis', h('span', `${duration(span)} ago`), h('span', shown && time(shown.at))),
      ),
    );
  }
}

/** @returns {Chart<Stats | undefined>} */
export const rateChart = () =>
  new Chart('Message rates', rate, {
    Published: (stats) => rateOf(stats, 'publish'),
    Delivered: (stats) => rateOf(stats, 'deliver_get'),
    Acked: (stats) => rateOf(stats, 'ack'),
    Redelivered: (stats) => rateOf(stats, 'redeliver'),
  });

/** @returns {Chart<Lengths>} */
export const depthChart = () =>
  new Chart('Queued messages', number, {
    Ready: (lengths) => lengths.messages_ready,
    Unacked: (lengths) => lengths.messages_unacknowledged,
  });
