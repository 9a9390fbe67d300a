// What all pages share.

/** @import { Cluster, ClusterNode, Overview, User } from './types.js' */

export const state = {
  /** @type {User | null} */
  user: null,
  /** @type {Overview | null} */
  overview: null,
  /** Only for users who may monitor. @type {Cluster | null} */
  cluster: null,
  /** @type {ClusterNode[]} */
  nodes: [],
  /** The latest refresh failed, so what is shown may no longer be true. */
  isStale: false,
  /** Counts the actions that have ended, for what is not refreshed by the clock. */
  actions: 0,
};

/** Only decides what is offered: the API checks every request. @param {'monitoring' | 'policymaker' | 'administrator'} role */
export const may = (role) => state.user?.tags.some((tag) => tag === role || tag === 'administrator') ?? false;

export const signals = new EventTarget();
/** Draws again from what is known. */
export const redraw = () => void signals.dispatchEvent(new Event('redraw'));
/** Asks the API again, and then draws. */
export const refresh = () => void signals.dispatchEvent(new Event('refresh'));
