// How each item of a transcript is drawn.

/** @import { EndItem, Item, MessageItem, NoteItem, PlanItem } from "../transcript.js" */
/** @import { Reply } from "../wire.js" */

import { fork, openHelper, openPanel } from "../actions.js";
import { draftFor } from "../draft.js";
import { moment, tokens } from "../format.js";
import { html, nothing } from "../libraries.js";
import { markdown, outline, parse } from "../markdown.js";
import { attempt, focus, state } from "../state.js";
import { callRow } from "./calls.js";
import { storedFiles } from "./files.js";
import { copyButton, fold, icon, iconButton } from "./parts.js";

/**
 * @param {string} chat
 * @param {Item} item
 */
export function drawItem(chat, item) {
  switch (item.kind) {
    case "message":
      return message(chat, item);
    case "reply":
      return reply(item.reply);
    case "call":
      return callRow(chat, item);
    case "plan":
      return item.closed ? pastPlan(item) : nothing;
    case "command":
      return html`<p class="note"><code>${item.text}</code><span>${item.reply}</span></p>`;
    case "note":
      return note(item);
    case "end":
      return end(chat, item);
  }
}

/**
 * @param {string} chat
 * @param {MessageItem} item
 * @param {string} [caption]
 */
export function message(chat, { message, returned }, caption) {
  const { from, helper, text } = message;
  if (from !== "person" && from !== "caller") {
    const summary = html`${icon(helper ? "helpers" : "file")}${helper ? "A helper's report" : "Context for the agent"}
      <span class="clipped">${text.slice(0, 200)}</span>${returned ? html`<small>Not read</small>` : nothing}`;
    const body = () =>
      html`<div class="prose output" tabindex="0">${markdown(text)}</div>${storedFiles(chat, message)}`;
    return html`<div class="call">
      ${fold("", summary, body)}
      ${helper && html`<button class="quiet" @click=${() => openHelper(helper)}>${icon("helpers")}Transcript</button>`}
    </div>`;
  }
  const edit = () =>
    attempt(() =>
      draftFor(chat)
        .restore(message)
        .then(() => focus("message")),
    );
  return html`<div class="message ${returned || caption ? "unread" : ""}">
    ${text && html`<div class="bubble" dir="auto"><span class="unseen">${from === "person" ? "You" : "Its caller"}: </span>${text}</div>`}
    ${storedFiles(chat, message)}
    ${caption && html`<small>${caption}</small>`}
    ${
      returned && from === "person"
        ? html`<small>Returned before the agent read it. <button class="link" @click=${edit}>Edit and resend</button></small>`
        : nothing
    }
  </div>`;
}

/**
 * @param {string} label
 * @param {string} text
 */
export function reasoning(label, text) {
  return fold("reasoning", label, () => html`<p class="plain" dir="auto">${text}</p>`);
}

/** @param {Reply} reply */
function reply({ text, reasoning: thoughts, stop = "finished" }) {
  const stops = {
    finished: "",
    length: "The reply was cut off at the model's output limit.",
    refusal: "The model declined to answer.",
    stopped: "The reply was stopped here.",
  };
  const why = typeof stop === "string" ? stops[stop] : `The model stopped: ${stop.other}`;
  return html`<div class="reply">
    ${thoughts && reasoning("Reasoning", thoughts)}
    <div class="prose">${markdown(text)}</div>
    ${why && html`<p class="note warns">${icon("alert")}${why}</p>`}
  </div>`;
}

/** @param {NoteItem} item */
function note({ text, detail, warns }) {
  if (detail)
    return fold("reasoning", text, () => html`<div class="prose">${markdown(detail)}</div>`);
  return html`<p class="note ${warns ? "warns" : ""}">${warns ? icon("alert") : nothing}<span>${text}</span></p>`;
}

/** @param {PlanItem} item */
export function verdict({ closed, decision }) {
  if (!closed) return "In review";
  if (decision?.choice === "approve") return "Approved";
  return decision?.choice === "keep_planning" ? "Sent back" : "Not decided";
}

/** @param {PlanItem} item */
export function verdictBadge(item) {
  const tone = !item.closed ? "waiting" : item.decision?.choice === "approve" ? "done" : "";
  return html`<span class="badge ${tone}">${verdict(item)}</span>`;
}

/** @param {PlanItem} item */
function pastPlan(item) {
  const title = outline(parse(item.review.plan))[0]?.text ?? "Plan";
  return html`<div class="past-plan">
    <button title="Open in side panel" @click=${() => openPanel({ tab: "plans", plan: item.review.id })}>
      ${icon("plan")}<span class="clipped">${title}</span>${verdictBadge(item)}${icon("chevron")}
    </button>
    ${item.result && html`<p class="plain">${item.result}</p>`}
  </div>`;
}

/**
 * @param {string} chat
 * @param {EndItem} item
 */
function end(chat, { outcome, error, answer, tokens: count, at_ms, seq }) {
  const facts = [outcome === "cancelled" && "Stopped", moment(at_ms), count > 0 && tokens(count)];
  return html`${error && html`<p class="banner ${outcome === "limit" ? "warns" : "fails"}">${icon("alert")}<span>${error}</span></p>`}
    <div class="turn-end">
      <small>${facts.filter(Boolean).join(" · ")}</small>
      ${answer && copyButton("Copy the reply", answer)}
      ${chat === state.feed?.id ? iconButton("fork", "Fork from here", () => fork(chat, seq)) : nothing}
    </div>`;
}
