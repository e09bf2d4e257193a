// The list of chats, with the way to a new one and to the inbox.

/** @import { ChatSummary } from "../wire.js" */

import { chatLink, newChat } from "../actions.js";
import { hasToken, signOut } from "../api.js";
import { moment, tokens, tokensOf } from "../format.js";
import { guard, html, nothing, repeat } from "../libraries.js";
import { showMore } from "../lists.js";
import { focus, state, update } from "../state.js";
import { icon, iconButton, LOGO, valueOf } from "./parts.js";

let filter = "";

/** @param {ChatSummary | undefined} chat */
export function titleOf(chat) {
  return chat?.title || "New chat";
}

export function inboxCount() {
  return state.inbox.length > 0 ? `${state.inbox.length}${state.moreRequests ? "+" : ""}` : "";
}

/** @param {ChatSummary} chat */
function standing({ status, requests, updated_at_ms }) {
  if (status === "waiting" || requests.length > 0)
    return html`<span class="badge waiting">Waiting</span>`;
  if (status === "running")
    return html`<span class="badge running">${icon("spinner")}Running</span>`;
  return html`<small>${moment(updated_at_ms)}</small>`;
}

/** @param {ChatSummary} listed */
function row(listed) {
  const isOpen = listed.id === state.feed?.id;
  const chat = (isOpen && state.feed?.view) || listed;
  return html`<li><a href=${chatLink(chat.id)} aria-current=${isOpen ? "page" : nothing} @click=${closeDrawer}>
    <span class="clipped" dir="auto">${titleOf(chat)}</span>${standing(chat)}
  </a></li>`;
}

export function closeDrawer() {
  if (!state.drawer) return;
  state.drawer = false;
  focus("drawer-button");
}

function list() {
  const found = state.chats.filter((chat) =>
    titleOf(chat).toLowerCase().includes(filter.trim().toLowerCase()),
  );
  return html`<ul>${repeat(found, ({ id }) => id, row)}</ul>
    ${found.length === 0 ? html`<p class="empty">${filter ? "No title matches." : "No chats yet."}</p>` : nothing}
    ${state.moreChats ? html`<button class="quiet" @click=${() => showMore("chats")}>Show older chats</button>` : nothing}`;
}

/** @param {boolean} inert */
export function sidebar(inert) {
  const search = (/** @type {Event} */ event) => {
    filter = valueOf(event);
    update();
  };
  const used = tokensOf(state.me?.usage);
  return html`<nav class="sidebar ${state.drawer ? "open" : ""}" aria-label="Chats" ?inert=${inert}>
    <div class="brand"><img src=${LOGO} alt="" />Oda${state.drawer ? iconButton("close", "Close the list", closeDrawer) : nothing}</div>
    <button id="new-chat" class="entry" @click=${newChat}>${icon("plus")}<span class="clipped">New chat</span></button>
    <a class="entry" href="#inbox" aria-current=${state.showsInbox ? "page" : nothing} @click=${closeDrawer}>
      ${icon("inbox")}<span class="clipped">Inbox</span>${inboxCount() && html`<span class="count">${inboxCount()}</span>`}
    </a>
    <input type="search" aria-label="Filter chats" placeholder="Filter chats" @input=${search} />
    <div class="chats">${guard([state.chats, state.feed, state.feed?.view, filter], list)}</div>
    <div class="me">
      <span class="clipped">${state.me?.user}</span><small>${used > 0 ? tokens(used) : nothing}</small>
      ${hasToken() ? iconButton("leave", "Sign out", signOut) : nothing}
    </div>
  </nav>`;
}
