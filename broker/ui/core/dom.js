// Pages describe elements, and `patch` makes the document match. Strings only ever become text nodes and
// attribute values. Elements are kept where they can be, so a refresh leaves focus, selection and typing alone.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */
/** @typedef {Shape | string | number | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */

const SVG_TAGS = new Set(['svg', 'path', 'line']);

export class Shape {
  /** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
  constructor(tag, attributes, children) {
    this.tag = tag;
    this.attributes = attributes;
    this.children = children;
  }

  create() {
    return SVG_TAGS.has(this.tag)
      ? document.createElementNS('http://www.w3.org/2000/svg', this.tag)
      : document.createElement(this.tag);
  }
}

/**
 * Describes an element. One whose `key` attribute has changed is made anew.
 * @param {string} selector a tag and its classes, as in `td.number`
 * @param {Attributes | Child} [first]
 * @param {Child[]} rest
 */
export function h(selector, first, ...rest) {
  const [tag, ...classes] = selector.split('.');
  const isChild = typeof first !== 'object' || first === null || first instanceof Shape || Array.isArray(first);
  const attributes = isChild ? {} : first;
  const names = [...classes, attributes.class].filter(Boolean).join(' ');
  return new Shape(tag, { ...attributes, class: names || null }, isChild ? [first, ...rest] : rest);
}

/** @type {WeakMap<EventTarget, Shape>} */
const shapes = new WeakMap();

/** @this {Element} @param {Event} event */
function dispatch(event) {
  const handler = shapes.get(this)?.attributes[`on${event.type}`];
  if (typeof handler === 'function') handler(event);
}

/** What is absent keeps its place as empty text, so that its siblings keep their elements. @param {Child} child @returns {(Shape | string)[]} */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  return [child instanceof Shape ? child : child === false ? '' : String(child ?? '')];
}

/** @param {Element} element @param {Shape} shape */
function update(element, shape) {
  const before = shapes.get(element)?.attributes ?? {};
  shapes.set(element, shape);
  for (const name of Object.keys({ ...before, ...shape.attributes })) {
    const value = shape.attributes[name];
    if (name === 'key' || value === before[name]) continue;
    if (name.startsWith('on')) element.addEventListener(name.slice(2), dispatch);
    else if (value === false || value === null || value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? '' : String(value));
  }
  // A link or the Back button may change what a field stands for.
  const { value, selected } = shape.attributes;
  if (element instanceof HTMLInputElement && value !== before.value && element !== document.activeElement) {
    element.value = String(value ?? '');
  }
  if (element instanceof HTMLOptionElement && selected && !before.selected) element.selected = true;
  patch(element, shape.children);
}

/** @param {Node | undefined} node @param {Shape | string} shape @returns {Node} */
function matched(node, shape) {
  if (typeof shape === 'string') {
    if (!(node instanceof Text)) return document.createTextNode(shape);
    if (node.data !== shape) node.data = shape;
    return node;
  }
  const { tag, attributes } = shape;
  const fits = node instanceof Element && node.localName === tag && shapes.get(node)?.attributes.key === attributes.key;

  const element = fits ? node : shape.create();
  update(element, shape);
  return element;
}

/** @param {Element} parent @param {Child} children */
export function patch(parent, children) {
  const [nodes, wanted] = [[...parent.childNodes], flatten(children)];
  wanted.forEach((shape, at) => {
    const node = matched(nodes[at], shape);
    if (!nodes[at]) parent.append(node);
    else if (node !== nodes[at]) nodes[at].replaceWith(node);
  });
  for (const node of nodes.slice(wanted.length)) node.remove();
}
