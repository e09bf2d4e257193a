// The side panel: every plan of the chat, and its helpers.

/** @import { Feed } from "../feed.js" */
/** @import { Panel } from "../state.js" */
/** @import { PlanItem } from "../transcript.js" */
/** @import { Helper } from "../wire.js" */

import { closePanel, openHelper, openPanel, stop } from "../actions.js";
import { tokens, tokensOf } from "../format.js";
import { viewOf } from "../helper-tree.js";
import { guard, html, keyed, live, nothing, repeat } from "../libraries.js";
import { draw, outline, parse } from "../markdown.js";
import { state, update } from "../state.js";
import { conversation } from "./conversation.js";
import { verdict, verdictBadge } from "./items.js";
import { copyButton, icon, iconButton, valueOf } from "./parts.js";

/**
 * @param {unknown} title
 * @param {unknown} controls
 * @param {unknown} body
 * @param {unknown} [back]
 */
function frame(title, controls, body, back) {
  return html`<aside class="panel" aria-labelledby="panel-title">
    <header class="bar">
      ${back}<h2 id="panel-title" class="clipped" tabindex="-1">${title}</h2>
      ${controls}${iconButton("close", "Close the side panel", closePanel)}
    </header>
    ${body}
  </aside>`;
}

/** @param {string} source */
function planDocument(source) {
  const blocks = parse(source);
  const headings = outline(blocks);
  const top = headings.reduce((least, { depth }) => Math.min(least, depth), 6);
  const jump = (/** @type {number} */ at) => {
    const heading = document.querySelectorAll(".panel .prose > [role=heading]")[at];
    heading?.scrollIntoView();
    if (heading instanceof HTMLElement) heading.focus();
  };
  const entries = headings.map(
    ({ depth, text }, at) =>
      html`<li class="level-${Math.min(depth - top, 3)}"><button class="link" @click=${() => jump(at)}>${text || "Untitled"}</button></li>`,
  );
  return html`<div class="panel-body" tabindex="0">
    <nav class="outline" aria-label="Outline"><small>Outline</small><ul>${entries}</ul></nav>
    <div class="prose">${draw(blocks)}</div>
  </div>`;
}

/**
 * With no earlier plan chosen, the panel follows the newest.
 * @param {PlanItem[]} all
 * @param {string | undefined} chosen
 */
function plans(all, chosen) {
  const shown = all.find(({ review }) => review.id === chosen) ?? all.at(-1);
  if (!shown)
    return frame("Plans", nothing, html`<p class="empty">No plan has been presented yet.</p>`);
  if (shown === all.at(-1)) state.panel = { tab: "plans" };
  const choose = (/** @type {Event} */ event) => {
    state.panel = { tab: "plans", plan: valueOf(event) };
    update();
  };
  const versions = html`<label class="picker"><select aria-label="Plan to show" @change=${choose}>
    ${all.map((plan) => html`<option value=${plan.review.id} .selected=${live(plan === shown)}>Plan ${plan.number} · ${verdict(plan)}</option>`)}
  </select></label>`;
  const controls = html`${all.length > 1 ? versions : verdictBadge(shown)}${copyButton("Copy the plan", shown.review.plan)}`;
  const feedback = shown.decision?.text;
  return frame(
    all.length > 1 ? `Plan ${shown.number} of ${all.length}` : "Plan",
    controls,
    html`
    ${feedback && html`<p class="feedback plain" tabindex="0"><strong>Feedback:</strong> ${feedback}</p>`}
    ${keyed(
      shown,
      guard([shown], () => planDocument(shown.review.plan)),
    )}`,
  );
}

const STATUS_WORDS = {
  running: "Running",
  waiting: "Waiting",
  done: "Done",
  failed: "Failed",
  stopped: "Stopped",
};

/**
 * @param {Helper[]} helpers
 * @returns {unknown}
 */
function tree(helpers) {
  if (helpers.length === 0) return nothing;
  const branch = (/** @type {Helper} */ helper) => {
    const view = viewOf(helper);
    const status = helper.status === "running" && view?.requests.length ? "waiting" : helper.status;
    const used = Math.max(tokensOf(helper.usage), tokensOf(view?.usage));
    return html`<li>
      <button class="helper" @click=${() => openHelper(helper.id)}>
        <strong>${helper.agent}</strong>
        <small>${used > 0 ? tokens(used) : nothing}</small>
        <span class="badge ${status}">${status === "running" ? icon("spinner") : nothing}${STATUS_WORDS[status]}</span>
        <span class="clipped">${helper.title}</span>
      </button>
      ${tree(view?.helpers ?? [])}
    </li>`;
  };
  return html`<ul class="tree">${repeat(helpers, ({ id }) => id, branch)}</ul>`;
}

/** @param {Feed} feed A helper's. */
function helperTranscript(feed) {
  const isWorking =
    feed.view &&
    (feed.view.status !== "idle" || feed.view.helpers.some(({ status }) => status === "running"));
  const halt = isWorking
    ? html`<button @click=${() => stop(feed.id)}>${icon("stop")}Stop helper</button>`
    : nothing;
  const back = iconButton("back", "All helpers", () => openPanel({ tab: "helpers" }));
  return frame(
    feed.view?.agent ?? "Helper",
    halt,
    conversation(feed, "The helper's transcript"),
    back,
  );
}

/**
 * @param {Feed} feed The open chat.
 * @param {Panel} shown
 */
export function panel(feed, shown) {
  if (shown.tab === "plans") return plans(feed.transcript.plans, shown.plan);
  if (shown.feed) return helperTranscript(shown.feed);
  const helpers = feed.view?.helpers ?? [];
  const body =
    helpers.length > 0
      ? html`<div class="panel-body">${tree(helpers)}</div>`
      : html`<p class="empty">This chat has started no helpers.</p>`;
  return frame("Helpers", nothing, body);
}
