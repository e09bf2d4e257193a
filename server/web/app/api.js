// Calls to the HTTP API, and the token that goes with them.

import { state, update } from "./state.js";
import { sleep } from "./timing.js";

/** Where the router is mounted. This file is served from `web/VERSION/` below it. */
export const ROOT = new URL("../../", import.meta.url);

const TOKEN_KEY = `oda:${ROOT.pathname}:token`;
const PATIENCE_MS = 30_000;
const UNREACHABLE = "The server cannot be reached.";

let token = localStorage.getItem(TOKEN_KEY);

/** An answer that is not a success. `status` is 0 if there was no answer. */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/**
 * @param {unknown} error
 * @param {number[]} statuses
 */
export function failedWith(error, ...statuses) {
  return error instanceof ApiError && statuses.includes(error.status);
}

/**
 * Whether the same call may well succeed later.
 * @param {unknown} error
 */
export function isPassing(error) {
  return failedWith(error, 0, 408, 502, 503, 504);
}

export function hasToken() {
  return token !== null;
}

/**
 * Uses a token in this tab only.
 * @param {string} candidate
 */
export function tryToken(candidate) {
  token = candidate;
}

/** Shares this tab's token with later tabs, now that the server has taken it. */
export function keepToken() {
  if (token !== null) localStorage.setItem(TOKEN_KEY, token);
}

export function signOut() {
  localStorage.removeItem(TOKEN_KEY);
  sessionStorage.clear();
  location.replace(location.pathname);
}

/** @param {() => void} signedIn Called when another tab brings a token that this one lacks. */
export function followOtherTabs(signedIn) {
  addEventListener("storage", ({ key, newValue }) => {
    if (key !== TOKEN_KEY) return;
    if (newValue === null) {
      signOut();
    } else if (state.phase === "signed_out") {
      token = newValue;
      signedIn();
    }
  });
}

/** @param {boolean} offline */
function noteConnection(offline) {
  if (state.offline !== offline) update();
  state.offline = offline;
}

/**
 * @param {string} path Below `/v1/`.
 * @param {RequestInit} init
 */
export async function call(path, init = {}) {
  const [headers, used] = [new Headers(init.headers), token];
  if (used !== null) headers.set("Authorization", `Bearer ${used}`);
  let response;
  try {
    response = await fetch(new URL(`v1/${path}`, ROOT), { ...init, headers, cache: "no-store" });
  } catch {
    if (!init.signal?.aborted) noteConnection(true);
    throw new ApiError(0, UNREACHABLE);
  }
  noteConnection(response.status === 502);
  if (response.ok) return response;
  if (response.status === 401 && used === token) {
    state.phase = "signed_out";
    update();
  }
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(response.status, problem.detail ?? `The server answered ${response.status}.`);
}

/**
 * @param {Response} response
 * @returns {Promise<any>}
 */
async function read(response) {
  const text = await response.text().catch(() => {
    throw new ApiError(0, UNREACHABLE);
  });
  return text ? JSON.parse(text) : {};
}

/** @param {string} path */
export async function get(path) {
  return read(await call(path, { signal: AbortSignal.timeout(PATIENCE_MS) }));
}

/** A fresh idempotency key. `crypto.randomUUID` is missing from pages served without TLS. */
export function newKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/**
 * Posts, and repeats under the same key until the server answers or `signal` aborts.
 * @param {string} path
 * @param {object} body
 */
export async function post(path, body, key = newKey(), signal = AbortSignal.timeout(PATIENCE_MS)) {
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  const init = { method: "POST", headers, body: JSON.stringify(body), signal };
  for (let wait = 200; ; wait = Math.min(wait * 2, 2000)) {
    try {
      return await read(await call(path, init));
    } catch (error) {
      if (!isPassing(error) || signal.aborted) throw error;
    }
    await sleep(wait, signal);
  }
}

/** @param {string} id */
export function chatPath(id) {
  return `chats/${encodeURIComponent(id)}`;
}

/**
 * @param {string} chat
 * @param {string} digest
 */
export async function content(chat, digest) {
  return (await call(`${chatPath(chat)}/content/${digest}`)).blob();
}

/**
 * Reads server-sent events until the stream ends. `EventSource` cannot send a token.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {(data: any) => void} take
 */
export async function stream(path, signal, take) {
  const { body } = await call(path, { signal, headers: { Accept: "text/event-stream" } });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (let chunk; (chunk = (await reader?.read())?.value) !== undefined;) {
    const lines = chunk.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data:")) take(JSON.parse(line.slice(5)));
  }
}
