// Values as text, and text as values.

/** @import { Stats, Table } from './types.js' */

/** A figure that is not known is never shown as zero. */
const UNKNOWN = '–';
const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

/** @param {number | null | undefined} value */
export const number = (value) => (typeof value === 'number' ? whole.format(value) : UNKNOWN);
/** @param {number} value */
export const compact = (value) => short.format(value);
/** @param {number} value @param {string} noun */
export const count = (value, noun) => `${number(value)} ${value === 1 ? noun : noun.replace(/y$/, 'ie') + 's'}`;
/** @param {number | undefined} value */
export const rate = (value) =>
  value === undefined ? UNKNOWN : `${value > 0 && value < 10 ? value.toFixed(1) : number(value)}/s`;
/** @param {Stats | undefined} stats @param {string} name */
export const rateOf = (stats, name) => stats?.[`${name}_details`]?.rate;

/** @param {number | undefined} value */
export function bytes(value) {
  if (value === undefined) return UNKNOWN;
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  const scaled = value / 1024 ** power;
  return `${scaled.toFixed(power && scaled < 10 ? 1 : 0)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

/** @param {number | null | undefined} milliseconds */
export function duration(milliseconds) {
  if (typeof milliseconds !== 'number') return UNKNOWN;
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min` : `${seconds} s`;
}

/** With the date, unless that is today. @param {number} milliseconds */
export function time(milliseconds) {
  const date = new Date(milliseconds);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, {
    dateStyle: isToday ? undefined : 'medium',
    timeStyle: 'medium',
    hourCycle: 'h23',
  });
}

/** JSON if it is that, and otherwise a string. @param {string} text @returns {unknown} */
function parseValue(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/** The inverse of `parseValue`. @param {unknown} value */
export function valueText(value) {
  const isPlain = typeof value === 'string' && /^\S(.*\S)?$/.test(value) && parseValue(value) === value;
  return isPlain ? value : JSON.stringify(value);
}

/** @param {string} text */
export const lines = (text) =>
  text
    .split('\n')
    .map((line) => line.trim())
    .filter(Boolean);

/** Reads lines of `name = value`. @param {string} text @returns {Table} */
export function parsePairs(text) {
  return Object.fromEntries(
    lines(text).map((line) => {
      const [, name, given] = /^([^=]+?)\s*=\s*(.+)$/.exec(line) ?? [];
      if (!name) throw new Error(`Write the line "${line}" as name = value. An empty value is "".`);
      const value = parseValue(given);
      if (/^-?\d+$/.test(given) && !Number.isSafeInteger(value) && typeof value === 'number') {
        throw new Error(`A browser would round ${given}. Put it in quotes to send it as text.`);
      }
      return [name, value];
    }),
  );
}

/** @param {Table} table */
export const pairsText = (table) =>
  Object.entries(table)
    .map(([name, value]) => `${name} = ${valueText(value)}`)
    .join('\n');
