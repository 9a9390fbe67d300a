import { get } from '../core/api.js';
import { h } from '../core/dom.js';
import { address } from '../core/route.js';
import { may } from '../core/state.js';
import { card, empty, heading, muted, pairs } from '../parts/elements.js';
import { table } from '../parts/table.js';

/** @import { Named, Page, Policy } from '../core/types.js' */

/** @param {boolean} isOperator */
export const mayEdit = (isOperator) => may(isOperator ? 'administrator' : 'policymaker');

/** @param {boolean} isOperator @param {string[]} steps */
const editor = (isOperator, ...steps) => address('policies', ...steps) + (isOperator ? '?operator=1' : '');

/** @param {Named} policy @param {boolean} isOperator */
export const policyLink = ({ vhost, name }, isOperator) =>
  mayEdit(isOperator) ? h('a', { href: editor(isOperator, vhost, name) }, name) : name;

/** @param {Policy[]} policies @param {boolean} isOperator @param {import('../core/dom.js').Child} otherwise */
const policyTable = (policies, isOperator, otherwise) =>
  table(
    [
      { title: 'Name', cell: (policy) => policyLink(policy, isOperator) },
      { title: 'Vhost', cell: (policy) => muted(policy.vhost) },
      { title: 'Pattern', cell: (policy) => h('code', policy.pattern) },
      { title: 'Applies to', kind: 'wide', cell: (policy) => policy['apply-to'].replace('_', ' ') },
      { title: 'Priority', kind: 'number wide', cell: (policy) => policy.priority },
      { title: 'Settings', kind: 'wide', cell: (policy) => pairs(policy.definition) },
    ],
    policies.toSorted((left, right) => left.vhost.localeCompare(right.vhost) || right.priority - left.priority),
    otherwise,
  );

/** @param {[Policy[], Policy[]]} data */
const view = ([policies, bounds]) => [
  heading(
    'Policies',
    'Of those that match a queue, only the one with the highest priority applies.',
    mayEdit(false) && h('a.button.primary', { href: editor(false, 'new') }, 'Add a policy'),
  ),
  h(
    'section.card',
    policyTable(
      policies,
      false,
      empty(
        'No policies',
        'Classic queues have one copy until a policy gives them more. ',
        mayEdit(false) ? 'Add one.' : 'Ask a policymaker for one.',
      ),
    ),
  ),
  card(
    'Operator policies',
    policyTable(
      bounds,
      true,
      empty('No operator policies', 'An administrator can add one to bound what policies and clients ask for.'),
    ),
    mayEdit(true) && h('a.button.small', { href: editor(true, 'new') }, 'Add an operator policy'),
  ),
];

/** @returns {Page} */
export const policiesPage = () => ({
  title: 'Policies',
  load: () => Promise.all([get('policies'), get('operator-policies')]),
  view,
});
