// Tool calls: their arguments, their results, and the changes that they would make.

/** @import { CallItem } from "../transcript.js" */
/** @import { Icon } from "./parts.js" */

import { openHelper } from "../actions.js";
import { exposed } from "../format.js";
import { html, nothing } from "../libraries.js";
import { markdown } from "../markdown.js";
import { PRESENT_PLAN } from "../transcript.js";
import { storedFiles } from "./files.js";
import { fold, icon } from "./parts.js";

/** @type {Record<string, [Icon, string]>} */
const STAGES = {
  waiting: ["clock", "Waiting"],
  running: ["spinner", "Running"],
  done: ["check", "Done"],
  failed: ["alert", "Failed"],
  denied: ["close", "Denied"],
  cancelled: ["close", "Cancelled"],
  unknown: ["question", "Outcome unknown"],
};

/** The arguments that say best what a call is about. */
const SUBJECTS = ["command", "task", "question", "pattern", "query", "path", "url"];

/**
 * @param {string} json
 * @returns {Record<string, unknown>}
 */
function argumentsOf(json) {
  try {
    const value = JSON.parse(json);
    if (value?.constructor === Object) return value;
  } catch {
    // The model wrote something else, which is shown as it is.
  }
  return json.trim() ? { arguments: json } : {};
}

/** @param {Record<string, unknown>} values */
export function argumentList(values) {
  const rows = Object.entries(values).map(([name, value]) => {
    const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
    return html`<dt>${exposed(name)}</dt><dd>${exposed(text)}</dd>`;
  });
  return rows.length > 0 ? html`<dl class="arguments" tabindex="0">${rows}</dl>` : nothing;
}

/** @param {string} unified */
export function diff(unified) {
  const lines = unified.replace(/\n$/, "").split(/\r?\n/);
  const firstHunk = lines.findIndex((line) => line.startsWith("@@"));
  /** @type {Record<string, string>} */
  const kinds = { "+": "added", "-": "removed", "@": "hunk" };
  const row = (/** @type {string} */ line, /** @type {number} */ at) =>
    html`<span class=${at < firstHunk ? "hunk" : (kinds[line.charAt(0)] ?? nothing)}>${exposed(line)}</span>`;
  return html`<pre class="diff" tabindex="0">${lines.map(row)}</pre>`;
}

/**
 * @param {string} chat
 * @param {CallItem} item
 */
export function callRow(chat, { call, started, abandoned, result, helper }) {
  // A plan that reached its review has an item of its own.
  if (call.name === PRESENT_PLAN && !result) return nothing;
  const stage = result?.outcome ?? (abandoned ? "cancelled" : started ? "running" : "waiting");
  const [mark, word] = STAGES[stage] ?? ["question", stage];
  const values = argumentsOf(call.arguments);
  const subject = [...SUBJECTS.map((name) => values[name]), ...Object.values(values)].find(
    (value) => typeof value === "string",
  );
  const summary = html`<span class="stage ${stage}">${icon(mark)}</span>
    <span class="tool">${helper?.agent ?? call.name}</span>
    <span class="clipped">${exposed(subject?.slice(0, 200) ?? "")}</span>
    <small class=${stage === "done" ? "unseen" : nothing}>${word}</small>`;
  const output = () =>
    helper
      ? html`<div class="prose output" tabindex="0">${markdown(result?.text ?? "")}</div>`
      : html`<pre class="output" tabindex="0">${result?.text}</pre>`;
  const body = () =>
    html`${argumentList(values)}${result?.text ? output() : nothing}${result && storedFiles(chat, result)}`;
  return html`<div class="call">
    ${fold("", summary, body)}
    ${helper && html`<button class="quiet" @click=${() => openHelper(helper.id)}>${icon("helpers")}Transcript</button>`}
  </div>`;
}
