// The menu of slash commands above the message box.

/** @import { Draft } from "../draft.js" */
/** @import { Command } from "../wire.js" */

import { html, nothing } from "../libraries.js";
import { focus, state, update } from "../state.js";

/** The selection and a dismissal last until the text changes. */
let menu = { text: "", selected: 0, dismissed: false };

/** @param {Draft} draft */
function matches({ text }) {
  if (menu.text !== text) menu = { text, selected: 0, dismissed: false };
  const start = /^\s*\/(\p{L}*)$/u.exec(text)?.[1]?.toLowerCase();
  if (start === undefined || menu.dismissed) return [];
  return state.commands.filter(({ name }) => name.startsWith(start));
}

/**
 * @param {Draft} draft
 * @param {Command} command
 */
function complete(draft, { name }) {
  draft.set(`/${name} `);
  focus("message");
}

/**
 * The id of the selected option, while the menu is open.
 * @param {Draft} draft
 */
export function selectedOption(draft) {
  return matches(draft).length > 0 ? `command-${menu.selected}` : undefined;
}

/**
 * Whether the menu took the key. Enter on a command that is spelt out is left to send it.
 * @param {Draft} draft
 * @param {KeyboardEvent} event
 */
export function menuTakes(draft, { key, shiftKey }) {
  const found = matches(draft);
  const selected = found[menu.selected];
  if (!selected || shiftKey) return false;
  if (key === "ArrowDown" || key === "ArrowUp") {
    menu.selected = (menu.selected + (key === "ArrowDown" ? 1 : found.length - 1)) % found.length;
  } else if (key === "Escape") {
    menu.dismissed = true;
  } else if (
    key === "Tab" ||
    (key === "Enter" && draft.text.trim().toLowerCase() !== `/${selected.name}`)
  ) {
    complete(draft, selected);
  } else {
    return false;
  }
  update();
  return true;
}

/** @param {Command} command */
function entry({ name, hint, description }) {
  return html`<code>/${name}</code> <code class="takes">${hint}</code> <span>${description}</span>`;
}

/** @param {Draft} draft */
export function commandMenu(draft) {
  const found = matches(draft);
  if (found.length === 0) {
    const chosen = state.commands.find(({ name }) => draft.text.toLowerCase() === `/${name} `);
    return chosen ? html`<div class="commands"><p>${entry(chosen)}</p></div>` : nothing;
  }
  const option = (/** @type {Command} */ command, /** @type {number} */ at) =>
    html`<li id="command-${at}" role="option" aria-selected=${at === menu.selected} @click=${() => complete(draft, command)}>${entry(command)}</li>`;
  return html`<ul id="commands" class="commands" role="listbox" aria-label="Command menu">${found.map(option)}</ul>`;
}
