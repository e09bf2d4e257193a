// The helpers below a chat's own. Each helper's view names only the next level.

/** @import { ChatView, Helper } from "./wire.js" */

import { chatPath, get } from "./api.js";
import { tokensOf } from "./format.js";
import { state, update } from "./state.js";
import { Alarm } from "./timing.js";

const POLL_MS = 700;

/** @type {Map<string, { stamp: string, view: ChatView }>} */
const known = new Map();
const alarm = new Alarm();

/** @param {Helper} helper */
export function viewOf(helper) {
  return known.get(helper.id)?.view;
}

export function refreshHelpers() {
  alarm.ring();
}

/** @param {Helper[]} helpers */
async function walk(helpers) {
  for (const helper of helpers) {
    const stamp = `${helper.status} ${tokensOf(helper.usage)}`;
    if (helper.status === "running" || known.get(helper.id)?.stamp !== stamp) {
      known.set(helper.id, { stamp, view: await get(chatPath(helper.id)) });
      update();
    }
    await walk(viewOf(helper)?.helpers ?? []);
  }
}

/** Reads the open chat's tree for as long as the side panel shows it. */
export async function followHelpers() {
  for (;;) {
    if (state.panel?.tab !== "helpers") known.clear();
    else if (!document.hidden) await walk(state.feed?.view?.helpers ?? []).catch(() => {});
    await alarm.sleep(POLL_MS);
  }
}
