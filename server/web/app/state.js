// What the page shows. Change it, then call `update`.

/** @import { Agent, ChatSummary, Command, Request, Usage } from "./wire.js" */
/** @import { Feed } from "./feed.js" */

/**
 * @typedef {{ tab: "plans", plan?: string } | { tab: "helpers", feed?: Feed }} Panel
 *
 * @typedef {object} State
 * @property {"starting" | "signed_out" | "ready"} phase
 * @property {{ user: string, usage: Usage } | undefined} me
 * @property {boolean} offline Whether the last call failed to reach the server.
 * @property {Agent[]} agents
 * @property {string | undefined} agent The one that the next chat opens with.
 * @property {Command[]} commands
 * @property {ChatSummary[]} chats
 * @property {boolean} moreChats
 * @property {Request[]} inbox
 * @property {boolean} moreRequests
 * @property {boolean} showsInbox
 * @property {Feed | undefined} feed The open chat.
 * @property {Panel | undefined} panel
 * @property {boolean} drawer Whether a narrow screen shows the list of chats.
 * @property {string} problem Why the person's last action failed.
 */

/** @type {State} */
export const state = {
  phase: "starting",
  me: undefined,
  offline: false,
  agents: [],
  agent: undefined,
  commands: [],
  chats: [],
  moreChats: false,
  inbox: [],
  moreRequests: false,
  showsInbox: false,
  feed: undefined,
  panel: undefined,
  drawer: false,
  problem: "",
};

let draw = () => {};
let due = false;

/** @param {() => void} painter */
export function drawWith(painter) {
  draw = painter;
}

/** Redraws before the next frame. A hidden tab has no frames, but its title still shows. */
export function update() {
  if (due) return;
  due = true;
  if (document.hidden) setTimeout(updateNow);
  else requestAnimationFrame(updateNow);
}

export function updateNow() {
  due = false;
  draw();
}

document.addEventListener("visibilitychange", updateNow);

/**
 * Redraws, then moves the keyboard's focus.
 * @param {string} id
 */
export function focus(id) {
  updateNow();
  document.getElementById(id)?.focus();
}

/** @param {unknown} error */
export function describe(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * Does something for the person, and tells them if it fails.
 * @param {() => Promise<unknown>} action
 */
export async function attempt(action) {
  state.problem = "";
  try {
    await action();
  } catch (error) {
    state.problem = describe(error);
  }
  update();
}
