// The page as a whole: signing in, the start page, a chat or the inbox.

/** @import { Feed } from "../feed.js" */
/** @import { Agent, ChatView, Request } from "../wire.js" */
/** @import { Icon } from "./parts.js" */

import { chatLink, closePanel, fork, openPanel, remove } from "../actions.js";
import { draftFor } from "../draft.js";
import { html, nothing } from "../libraries.js";
import { showMore } from "../lists.js";
import { focus, state, update } from "../state.js";
import { cards } from "./cards.js";
import { attach, composer } from "./composer.js";
import { conversation } from "./conversation.js";
import { panel } from "./panel.js";
import { icon, iconButton, LOGO } from "./parts.js";
import { closeDrawer, inboxCount, sidebar, titleOf } from "./sidebar.js";

/** The same width as in layout.css, below which the list and the panel cover the chat. */
const narrow = matchMedia("(max-width: 56rem)");

let isDragging = false;

export function title() {
  const place = state.showsInbox ? "Inbox" : state.feed?.view && titleOf(state.feed.view);
  return `${inboxCount() && `(${inboxCount()}) `}${place ? `${place} · ` : ""}Oda`;
}

/** @param {(token: string) => unknown} signIn */
export function page(signIn) {
  if (state.phase === "signed_out") return signInForm(signIn);
  if (state.phase === "starting") return html`<main class="gate">${problems()}</main>`;
  const { feed } = state;
  if (!narrow.matches) state.drawer = false;
  const isCovered = narrow.matches && state.panel !== undefined;
  return html`<div class="app ${state.panel ? "with-panel" : ""}">
    <button class="skip" @click=${() => focus(state.showsInbox ? "inbox-title" : "message")}>Skip the list of chats</button>
    ${sidebar(isCovered)}
    ${state.drawer ? html`<div class="scrim" @click=${closeDrawer}></div>` : nothing}
    <main class=${isDragging ? "dropping" : nothing} ?inert=${isCovered || state.drawer}
      @dragover=${drag} @dragleave=${drag} @drop=${drag}>
      ${state.showsInbox ? inbox() : html`${feed ? chat(feed) : start()}${feed?.error && !feed.view ? nothing : composer(feed?.view)}`}
    </main>
    ${feed && state.panel && panel(feed, state.panel)}
  </div>`;
}

/** @param {DragEvent} event */
function drag(event) {
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  isDragging = event.type === "dragover" && !state.showsInbox;
  if (event.type === "drop" && !state.showsInbox) attach(event.dataTransfer.files);
  update();
}

/** @param {(token: string) => unknown} signIn */
function signInForm(signIn) {
  const submit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    signIn(String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("token")).trim());
  };
  return html`<main class="gate"><form @submit=${submit}>
    <img src=${LOGO} alt="" />
    <h1>Sign in to Oda</h1>
    <p>Open the link that <code>oda serve</code> printed, or paste your token.</p>
    <input id="token" name="token" type="password" required pattern="[ -~]+" aria-label="Token" placeholder="Token" autocomplete="current-password" />
    ${state.problem && html`<p class="banner fails" role="alert">${icon("alert")}${state.problem}</p>`}
    <button class="primary">Sign in</button>
  </form></main>`;
}

function problems() {
  const dismiss = () => {
    state.problem = "";
    focus("message");
  };
  return html`<div class="problems">
    <div role="status">${state.offline ? html`<p class="banner warns">${icon("spinner")}The server cannot be reached. Reconnecting…</p>` : nothing}</div>
    ${state.problem && html`<p class="banner fails" role="alert">${icon("alert")}<span>${state.problem}</span>${iconButton("close", "Dismiss", dismiss)}</p>`}
  </div>`;
}

/** @param {unknown} content */
function bar(content) {
  const open = () => {
    state.drawer = true;
    focus("new-chat");
  };
  return html`<header class="bar">
      <button id="drawer-button" class="quiet square ${state.inbox.length > 0 ? "flagged" : ""}" aria-label="Show chats" @click=${open}>${icon("menu")}</button>
      ${content}
    </header>
    ${problems()}`;
}

function welcome() {
  return html`<div class="welcome">
    <img src=${LOGO} alt="" />
    <h2>What shall we work on?</h2>
    <p>Start with <code>/plan</code> to review a plan before the work begins.</p>
  </div>`;
}

function start() {
  const choice = (
    /** @type {Agent} */ { name, description },
    /** @type {number} */ at,
  ) => html`<label>
    <input type="radio" name="agent" .checked=${state.agent ? state.agent === name : at === 0} @change=${() => (state.agent = name)} />
    <strong>${name}</strong><small>${description}</small>
  </label>`;
  return html`${bar(html`<h1 class="clipped">New chat</h1>`)}
    <div class="start">
      ${welcome()}
      ${state.agents.length > 1 ? html`<fieldset class="agents"><legend class="unseen">Agent</legend>${state.agents.map(choice)}</fieldset>` : nothing}
    </div>`;
}

/**
 * @param {"plans" | "helpers"} tab
 * @param {Icon} mark
 * @param {string} label
 * @param {number} count
 */
function panelButton(tab, mark, label, count) {
  if (count === 0) return nothing;
  const isOpen = state.panel?.tab === tab;
  return html`<button class="quiet" aria-expanded=${isOpen} @click=${() => (isOpen ? closePanel() : openPanel({ tab }))}>
    ${icon(mark)}<span class="wide">${label}</span><small>${count}</small>
  </button>`;
}

/** @param {ChatView} view */
function deleteButton(view) {
  const dialog = () => document.querySelector("dialog");
  const confirm = () => {
    dialog()?.close();
    void remove(view.id);
  };
  return html`${iconButton("trash", "Delete this chat", () => dialog()?.showModal())}
    <dialog aria-labelledby="delete-title">
      <h2 id="delete-title">Delete this chat?</h2>
      <p>“${titleOf(view)}” goes for good, with its helpers and attachments.</p>
      <div class="choices">
        <button @click=${() => dialog()?.close()}>Cancel</button>
        <button class="danger" @click=${confirm}>Delete</button>
      </div>
    </dialog>`;
}

/**
 * What a screen reader is told, in place of every streamed word.
 * @param {Feed} feed
 */
function announcement({ view, requests }) {
  const waiting = { review: "A plan review", approval: "An approval", question: "A question" };
  if (requests[0]) return `${waiting[requests[0].kind]} is waiting for you.`;
  if (view?.status !== "idle") return view && "The agent is working.";
  return (
    view.last_turn &&
    (view.last_turn.outcome === "failed" ? "The turn failed." : "The turn has ended.")
  );
}

/** @param {Feed} feed */
function chat(feed) {
  const { view, transcript } = feed;
  const draft = draftFor(feed.id);
  const isHelping = view?.helpers.some(({ status }) => status === "running");
  const head = view
    ? html`<div class="titles">
          <h1 class="clipped" dir="auto">${titleOf(view)}</h1>
          <small class="clipped">${[view.agent, view.model, view.workspace].filter(Boolean).join(" · ")}</small>
        </div>
        ${panelButton("plans", "plan", "Plans", transcript.plans.length)}
        ${panelButton("helpers", isHelping ? "spinner" : "helpers", "Helpers", view.helpers.length)}
        ${iconButton("fork", "Fork this chat", () => fork(view.id))}
        ${deleteButton(view)}`
    : html`<h1 class="clipped">${feed.error ? "Chat" : "Opening…"}</h1>`;
  const unsent = draft.outbox.map(
    ({ text, files }) => html`<div class="message unread unsent">
    <div class="bubble" dir="auto">${text || files.map(({ name }) => name).join(", ")}</div>
    <small>Sending… <button class="link" @click=${() => draft.takeBack()}>Stop trying</button></small>
  </div>`,
  );
  const isBlank = transcript.items.length === 0 && unsent.length === 0;
  return html`${bar(head)}
    ${conversation(feed, "Conversation", html`${isBlank ? welcome() : nothing}${cards(feed.requests)}${unsent}`)}
    <p class="unseen" role="status">${announcement(feed)}</p>`;
}

function inbox() {
  const caption = (/** @type {Request} */ { chat }) => {
    const listed = state.chats.find(({ id }) => id === chat);
    return html`<a class="from" href=${chatLink(chat)}><span class="clipped">${listed ? titleOf(listed) : "Open its chat"}</span>${icon("chevron")}</a>`;
  };
  return html`${bar(html`<h1 id="inbox-title" class="clipped" tabindex="-1">Inbox</h1>`)}
    <div class="inbox"><div class="column">
      ${state.inbox.length === 0 ? html`<p class="empty">${icon("inbox")}Nothing is waiting for you.</p>` : nothing}
      ${cards(state.inbox, caption)}
      ${state.moreRequests ? html`<button @click=${() => showMore("requests")}>Show more</button>` : nothing}
    </div></div>`;
}
