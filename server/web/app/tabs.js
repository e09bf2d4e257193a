// What tabs share: word of each other's writes, and the browser's connections.

import { ROOT } from "./api.js";

const channel = new BroadcastChannel(`oda:${ROOT.pathname}`);

/** @type {Set<() => void>} */
export const onChange = new Set();

const look = () => onChange.forEach((listener) => listener());
channel.addEventListener("message", look);
document.addEventListener("visibilitychange", look);
addEventListener("online", look);

/** Has every tab, this one too, look at the server again. */
export function announceChange() {
  channel.postMessage(null);
  look();
}

/** A browser opens six HTTP/1.1 connections to a host. Streams get half of them. */
const SLOTS = ["oda:stream:0", "oda:stream:1", "oda:stream:2"];

/** @type {Set<string>} */
const held = new Set();

/**
 * Runs `work` if a slot for a stream can be had, and calls `lost` if another tab takes it.
 * @param {boolean} insist Whether to take one from another tab if none is free.
 * @param {() => Promise<void>} work
 * @param {() => void} lost
 */
export async function withSlot(insist, work, lost) {
  if (!isSecureContext) {
    // There are no locks without TLS, but only one tab has the focus.
    if (!document.hasFocus()) return;
    addEventListener("blur", lost);
    return work().finally(() => removeEventListener("blur", lost));
  }
  /** @type {(slot: string, options: LockOptions) => Promise<boolean>} */
  const hold = (slot, options) =>
    navigator.locks
      .request(slot, options, async (lock) => {
        if (!lock) return false;
        held.add(slot);
        await work().finally(() => held.delete(slot));
        return true;
      })
      .catch(() => {
        lost();
        return true;
      });
  for (const slot of SLOTS) if (await hold(slot, { ifAvailable: true })) return;
  const others = SLOTS.filter((slot) => !held.has(slot));
  const victim = others[Math.floor(Math.random() * others.length)];
  if (insist && victim) await hold(victim, { steal: true });
}
