// What the person can do, apart from writing a message.

/** @import { ChatView, Decision, Delivery, Request } from "./wire.js" */
/** @import { Panel } from "./state.js" */

import { call, chatPath, post } from "./api.js";
import { draftFor } from "./draft.js";
import { Feed } from "./feed.js";
import { refreshHelpers } from "./helper-tree.js";
import { attempt, focus, state, update } from "./state.js";
import { announceChange } from "./tabs.js";

/** @param {string} id */
export function chatLink(id) {
  return `#${new URLSearchParams({ chat: id })}`;
}

/** Shows what the address names. */
export function route() {
  const address = new URLSearchParams(location.hash.slice(1));
  const chat = address.get("chat") || undefined;
  state.showsInbox = address.has("inbox") && !chat;
  state.drawer = false;
  if (chat !== state.feed?.id) {
    setPanel(undefined);
    state.problem = "";
    state.feed?.close();
    state.feed = chat ? follow(chat) : undefined;
  }
  update();
}

/** @param {string} chat */
function follow(chat) {
  const [feed, draft] = [new Feed(chat), draftFor(chat)];
  feed.onRefreshed = () => draft.rescueAnswers(feed.transcript.closedRequests);
  let restored = Promise.resolve();
  feed.onReturned = ({ message }) => {
    if (message.from !== "person" || !draft.cameFromHere(message)) return;
    // A box that is in use is left alone; the message can be fetched from the transcript.
    restored = restored.then(() =>
      draft.isEmpty ? attempt(() => draft.restore(message)) : undefined,
    );
  };
  return feed;
}

/** @param {string} hash */
function go(hash) {
  location.hash = hash;
  route();
}

/**
 * @param {string} path
 * @param {object} body
 */
async function write(path, body = {}) {
  try {
    return await post(path, body);
  } finally {
    announceChange();
  }
}

let isCreating = false;

/**
 * Opens the chat that a POST creates. A second click meanwhile makes no second chat.
 * @param {string} path
 * @param {object} body
 * @param {(chat: string) => void} [prepare]
 */
async function create(path, body, prepare) {
  if (isCreating) return;
  isCreating = true;
  await attempt(async () => {
    /** @type {ChatView} */
    const { id } = await write(path, body);
    prepare?.(id);
    go(chatLink(id));
    focus("message");
  });
  isCreating = false;
}

/** With several agents to choose from, the start page asks which. */
export function newChat() {
  if (state.agents.length <= 1) return create("chats", {});
  go("");
  return focus("message");
}

/**
 * @param {string} chat
 * @param {number} [seq]
 */
export function fork(chat, seq) {
  return create(`${chatPath(chat)}/fork`, { seq });
}

/**
 * Sends the message box's content, opening a chat for it if need be.
 * @param {Delivery} delivery
 */
export function send(delivery) {
  if (state.feed) {
    state.feed.attend();
    return draftFor(state.feed.id).send(delivery);
  }
  const first = draftFor("");
  const { text } = first;
  return create("chats", { agent: state.agent }, (chat) => {
    const draft = draftFor(chat);
    const typedSince = first.text.startsWith(text) ? first.text.slice(text.length) : first.text;
    draft.set(text, first.files);
    draft.send("steer");
    draft.set(typedSince);
    first.set("", []);
  });
}

/** @param {string} chat A chat or a helper. */
export function stop(chat) {
  return attempt(() => write(`${chatPath(chat)}/cancel`));
}

/** @param {string} chat */
export function remove(chat) {
  return attempt(async () => {
    await call(chatPath(chat), { method: "DELETE" });
    draftFor(chat).set("", []);
    state.chats = state.chats.filter(({ id }) => id !== chat);
    go("");
    focus("message");
    announceChange();
  });
}

/**
 * @param {Request} request
 * @param {Decision} decision
 */
export function decide(request, decision) {
  state.feed?.attend();
  return write(`requests/${encodeURIComponent(request.id)}/decision`, decision);
}

/** @param {Panel | undefined} panel */
function setPanel(panel) {
  if (state.panel?.tab === "helpers") state.panel.feed?.close();
  state.panel = panel;
  refreshHelpers();
}

/** @type {Element | null} */
let opener = null;

/** @param {Panel} panel */
export function openPanel(panel) {
  if (!document.activeElement?.closest(".panel")) opener = document.activeElement;
  setPanel(panel);
  focus("panel-title");
}

/** @param {string} helper */
export function openHelper(helper) {
  openPanel({ tab: "helpers", feed: new Feed(helper) });
}

export function closePanel() {
  setPanel(undefined);
  focus("message");
  if (opener instanceof HTMLElement) opener.focus();
}
