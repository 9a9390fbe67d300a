// A message's body, made readable.

/** @import { Message } from './types.js' */

const DEEPEST_INDENT = 40;

/** Works on the tokens, since parsing would round large numbers and drop repeated keys. @param {string} json */
function indented(json) {
  let depth = 0;
  const newLine = () => `\n${'  '.repeat(Math.min(depth, DEEPEST_INDENT))}`;
  return json.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === '{' || token === '[') depth += 1;
    if (token === '}' || token === ']') depth -= 1;
    if (token === '{' || token === '[' || token === ',') return token + newLine();
    if (token === '}' || token === ']') return newLine() + token;
    return token === ':' ? ': ' : token.trim();
  });
}

/** @param {Uint8Array} body */
function hexDump(body) {
  const rows = [];
  for (let at = 0; at < body.length; at += 16) {
    const row = [...body.subarray(at, at + 16)];
    const digits = row.map((byte) => byte.toString(16).padStart(2, '0')).join(' ');
    const letters = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCodePoint(byte) : '.')).join('');
    rows.push(`${at.toString(16).padStart(4, '0')}  ${digits.padEnd(47)}  ${letters}`);
  }
  return rows.join('\n');
}

/** @param {string} text */
function isJson(text) {
  try {
    return typeof JSON.parse(text) === 'object';
  } catch {
    return false;
  }
}

/** @param {Uint8Array} body @param {boolean} isCut whether it may end inside a character */
function asText(body, isCut) {
  try {
    const text = new TextDecoder('utf-8', { fatal: true }).decode(body, { stream: isCut });
    return /[^\P{Cc}\t\n\r]/u.test(text) ? null : text;
  } catch {
    return null;
  }
}

/** @param {Message} message @returns {{kind: 'JSON' | 'text' | 'binary', text: string, shownBytes: number}} */
export function readable({ payload, payload_encoding, payload_bytes }) {
  const body =
    payload_encoding === 'base64'
      ? Uint8Array.from(atob(payload), (letter) => letter.charCodeAt(0))
      : new TextEncoder().encode(payload);
  const [text, shownBytes] = [asText(body, body.length < payload_bytes), body.length];
  if (text === null) return { kind: 'binary', text: hexDump(body), shownBytes };
  return isJson(text) ? { kind: 'JSON', text: indented(text), shownBytes } : { kind: 'text', text, shownBytes };
}
