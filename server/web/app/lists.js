// Keeps the list of chats and the inbox fresh.

import { get } from "./api.js";
import { state, update } from "./state.js";
import { onChange } from "./tabs.js";
import { Alarm, sleep } from "./timing.js";

const PAGE = 50;
const POLL_MS = { visible: 2000, hidden: 15_000 };
const LEAST_GAP_MS = 150;

const alarm = new Alarm();
const pages = { chats: 1, requests: 1 };

/** @param {keyof typeof pages} list */
export function showMore(list) {
  pages[list] += 1;
  alarm.ring();
}

/** @param {keyof typeof pages} list */
async function read(list) {
  const items = [];
  let next = null;
  for (let page = 0; page < pages[list]; page += 1) {
    const answer = await get(
      `${list}?limit=${PAGE}${next ? `&cursor=${encodeURIComponent(next)}` : ""}`,
    );
    items.push(...answer[list]);
    next = answer.next;
    if (!next) break;
  }
  return { items, more: Boolean(next) };
}

async function refresh() {
  const [chats, requests, me] = await Promise.all([read("chats"), read("requests"), get("me")]);
  [state.chats, state.moreChats] = [chats.items, chats.more];
  [state.inbox, state.moreRequests] = [requests.items, requests.more];
  state.me = me;
  update();
}

export function refreshLists() {
  alarm.ring();
}

export async function followLists() {
  onChange.add(refreshLists);
  for (;;) {
    // The lists stay as they were, and the page says elsewhere that it is offline or signed out.
    if (state.phase === "ready") await refresh().catch(() => {});
    await sleep(LEAST_GAP_MS);
    await alarm.sleep(document.hidden ? POLL_MS.hidden : POLL_MS.visible);
  }
}
