// The management API, and the login that goes with each request. The browser holds no credential of its own
// (no cookie, no remembered password), so a request from another site has none to ride on.

const LOGIN = 'leveret.login';
const READ_PATIENCE_MS = 10_000;

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer @param {string} message @param {any} [body] */
  constructor(status, message, body) {
    super(message);
    this.status = status;
    this.body = body;
  }

  /** RabbitMQ spells a wrong password with a z, and a lack of rights with an s. */
  get isBadLogin() {
    return this.body?.error === 'not_authorized';
  }
}

/** Keeps the login for this tab, if the node takes it. @param {string} name @param {string} password */
export async function logIn(name, password) {
  const login = btoa(String.fromCodePoint(...new TextEncoder().encode(`${name}:${password}`)));
  await exchange('GET', 'whoami', undefined, login);
  sessionStorage.setItem(LOGIN, login);
}

export const hasLogin = () => sessionStorage.getItem(LOGIN) !== null;
export const forgetLogin = () => sessionStorage.removeItem(LOGIN);

/** A template tag for paths, which escapes each name. @param {TemplateStringsArray} parts @param {string[]} names */
export function path(parts, ...names) {
  // The browser would fold these into the path, and the request would reach something else.
  const folded = names.find((name) => ['', '.', '..'].includes(name));
  if (folded !== undefined) throw new ApiError(400, `A browser cannot address the name "${folded}". Use leveret ctl.`);
  return String.raw(parts, ...names.map(encodeURIComponent));
}

/** Leaves out what is empty. @param {Record<string, string | number | boolean | undefined>} values */
export function search(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : '';
}

/** @param {string} method @param {string} target @param {unknown} [body] JSON, or a file as it is */
async function exchange(method, target, body, login = sessionStorage.getItem(LOGIN)) {
  let response, text;
  try {
    response = await fetch(`api/${target}`, {
      method,
      credentials: 'omit',
      cache: 'no-store',
      headers: { authorization: `Basic ${login}`, 'content-type': 'application/json' },
      body: body instanceof Blob ? body : JSON.stringify(body),
      signal: method === 'GET' ? AbortSignal.timeout(READ_PATIENCE_MS) : null,
    });
    text = await response.text();
  } catch {
    throw new ApiError(0, 'The node does not answer.');
  }
  if (response.ok) return text;
  // A proxy in front of the node has error pages of its own.
  const refusal = response.headers.get('content-type')?.includes('json') ? JSON.parse(text) : null;
  throw new ApiError(response.status, refusal?.reason?.trim() ?? `The answer was HTTP ${response.status}.`, refusal);
}

/** @param {string} method @param {string} target @param {unknown} [body] @returns {Promise<any>} */
const request = async (method, target, body) => JSON.parse((await exchange(method, target, body)) || 'null');

/** Unparsed, since parsing would round large numbers. @param {string} target */
export const download = async (target) => new Blob([await exchange('GET', target)], { type: 'application/json' });
/** @param {string} target */
export const get = (target) => request('GET', target);
/** @param {string} target @param {unknown} [body] */
export const post = (target, body) => request('POST', target, body);
/** @param {string} target @param {unknown} body */
export const put = (target, body) => request('PUT', target, body);
/** @param {string} target */
export const remove = (target) => request('DELETE', target);

/** @param {unknown} error @param {number} status */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;

/** For names that must be new, where a PUT would quietly replace. @param {string} target @param {string} what */
export async function requireAbsent(target, what) {
  try {
    await get(target);
  } catch (error) {
    if (hasStatus(error, 404)) return;
    throw error;
  }
  throw new Error(`${what} exists already. Choose another name.`);
}

/** What went wrong, as a sentence. @param {unknown} error */
export function describe(error) {
  const message = error instanceof Error ? error.message : String(error);
  return message.charAt(0).toUpperCase() + message.slice(1).replace(/(?<![.!?])$/, '.');
}

/** What went wrong, and what to do next. @param {unknown} error */
export function explain(error) {
  const sentence = describe(error);
  if (hasStatus(error, 0)) return `${sentence} Check that it runs. If you made a change, see whether it took effect.`;
  if (hasStatus(error, 401)) return `${sentence} Ask an administrator for the tag or the permission.`;
  if (hasStatus(error, 404)) return 'Something that this names does not exist, or no longer does. Check the names.';
  return hasStatus(error, 503) ? `${sentence} Try again in a moment.` : sentence;
}
