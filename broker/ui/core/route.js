// All that decides what a page shows is in the address, after the #, so a link can be shared.

import { search } from './api.js';

function split() {
  const [, steps, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? ['', '', ''];
  return { steps, query: new URLSearchParams(query) };
}

/** Empty if the address is cut off in the middle of an escape. */
export function currentSteps() {
  try {
    return split().steps.split('/').map(decodeURIComponent);
  } catch {
    return [];
  }
}

/** @param {string} name */
export const parameter = (name) => split().query.get(name) ?? '';

/** @param {string[]} steps */
export const address = (...steps) => `#/${steps.map(encodeURIComponent).join('/')}`;

/** This page's address with other parameters. @param {Record<string, string | number>} changes */
export function addressWith(changes) {
  const { steps, query } = split();
  return `#/${steps}${search({ ...Object.fromEntries(query), ...changes })}`;
}

/** Adds no step to the browser's history. @param {Record<string, string | number>} changes */
export const setParameters = (changes) => location.replace(addressWith(changes));

/** @param {string[]} steps */
export const go = (...steps) => location.assign(address(...steps));
