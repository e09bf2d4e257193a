// The message box and its controls.

/** @import { Draft } from "../draft.js" */
/** @import { Access, ChatView, Delivery } from "../wire.js" */

import { send, stop } from "../actions.js";
import { draftFor } from "../draft.js";
import { usageInFull, tokensOf } from "../format.js";
import { html, live, nothing } from "../libraries.js";
import { focus, state, updateNow } from "../state.js";
import { commandMenu, menuTakes, selectedOption } from "./command-menu.js";
import { scrollerOf } from "./conversation.js";
import { chosenFiles } from "./files.js";
import { icon, iconButton, valueOf } from "./parts.js";

/** @type {Record<Access, string>} */
const ACCESS = {
  read_only: "Read only",
  ask: "Ask first",
  workspace: "Workspace",
  full: "Full access",
};

/** @type {Record<Delivery, [string, string]>} */
const DELIVERIES = {
  steer: ["Steer", "Add to the work under way"],
  queue: ["Queue", "Write a message for after this turn"],
  interrupt: ["Interrupt", "Stop the turn and say what to do instead"],
};

const touchScreen = matchMedia("(pointer: coarse)");

/** @param {string} name A host may withhold a command, and its control goes with it. */
function offers(name) {
  return state.commands.some((command) => command.name === name);
}

/** The draft of the chat that is open, or of the start page. */
export function currentDraft() {
  return draftFor(state.feed?.id ?? "");
}

/** @param {FileList | null | undefined} files */
export function attach(files) {
  const draft = currentDraft();
  draft.set(draft.text, [...draft.files, ...(files ?? [])]);
  focus("message");
}

/** @param {Delivery} delivery */
function submit(delivery) {
  if (currentDraft().isEmpty) return;
  void send(delivery);
  focus("message");
  if (state.feed) scrollerOf(state.feed)?.toEnd();
}

/**
 * @param {Record<string, string>} labels
 * @param {string} chosen
 */
function options(labels, chosen) {
  return Object.entries(labels).map(
    ([value, label]) =>
      html`<option value=${value} .selected=${live(value === chosen)}>${label}</option>`,
  );
}

/**
 * The switch shows the settled mode. One that waits for the step's end stands beside it.
 * @param {ChatView} view
 */
function planControl({ id, mode, pending_mode }) {
  const toggle = () =>
    draftFor(id).command((pending_mode ?? mode) === "plan" ? "/plan off" : "/plan");
  return html`<button type="button" class="quiet plan-switch" role="switch" aria-checked=${mode === "plan"}
      aria-describedby="pending-mode" @click=${toggle}>
      <span class="track"></span>Plan mode
    </button>
    <span id="pending-mode" class="pending" role="status">${pending_mode && `${pending_mode === "plan" ? "On" : "Off"} from the next step`}</span>`;
}

/** @param {ChatView} view */
function accessControl({ id, access }) {
  const choose = (/** @type {Event} */ event) => draftFor(id).command(`/access ${valueOf(event)}`);
  return html`<label class="picker access-${access}" title="What the agent may do without asking">
    ${icon("shield")}<select aria-label="Access mode" @change=${choose}>${options(ACCESS, access)}</select>
  </label>`;
}

/** @param {Draft} draft */
function deliveryControl(draft) {
  const choose = (/** @type {Event} */ event) => {
    draft.delivery = /** @type {Delivery} */ (valueOf(event));
    updateNow();
  };
  const labels = Object.fromEntries(
    Object.entries(DELIVERIES).map(([name, [label]]) => [name, label]),
  );
  return html`<label class="picker">
    <select aria-label="When the message is read" @change=${choose}>${options(labels, draft.delivery)}</select>
  </label>`;
}

/**
 * @param {Draft} draft
 * @param {Delivery} delivery
 * @param {string} placeholder
 */
function textBox(draft, delivery, placeholder) {
  const keydown = (/** @type {KeyboardEvent} */ event) => {
    // Safari ends a composition before it reports the Enter that confirmed it.
    if (event.isComposing || event.keyCode === 229) return;
    if (menuTakes(draft, event)) return event.preventDefault();
    if (event.key !== "Enter" || event.shiftKey || touchScreen.matches) return;
    event.preventDefault();
    submit(event.altKey ? "queue" : delivery);
  };
  const paste = (/** @type {ClipboardEvent} */ event) => {
    // Office programs put a picture of the copied text beside it.
    const { files, types = [] } = event.clipboardData ?? {};
    if (!files?.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    attach(files);
  };
  const option = selectedOption(draft);
  return html`<textarea id="message" rows="1" dir="auto" aria-label="Message" aria-autocomplete="list"
    aria-controls=${option ? "commands" : nothing} aria-activedescendant=${option ?? nothing}
    placeholder=${placeholder} .value=${live(draft.text)}
    @input=${(/** @type {Event} */ event) => draft.set(valueOf(event))} @keydown=${keydown} @paste=${paste}></textarea>`;
}

/**
 * @param {ChatView | undefined} view
 * @param {Delivery} delivery
 */
function placeholder(view, delivery) {
  const inReview = view?.requests.some(({ kind }) => kind === "review");
  if (inReview && delivery === "steer") return "Or write a message, which closes the review";
  if (view && view.status !== "idle") return DELIVERIES[delivery][1];
  return view?.mode === "plan" ? "Describe the task to plan" : "Write a message, or / for commands";
}

/** @param {ChatView | undefined} view None on the start page, and while a chat loads. */
export function composer(view) {
  const draft = currentDraft();
  const isBusy = view !== undefined && view.status !== "idle";
  const canStop = isBusy || view?.helpers.some(({ status }) => status === "running");
  const delivery = isBusy ? draft.delivery : "steer";
  const picked = (/** @type {Event} */ event) => {
    const input = /** @type {HTMLInputElement} */ (event.target);
    attach(input.files);
    input.value = "";
  };
  const drop = (/** @type {File} */ file) => {
    draft.set(
      draft.text,
      draft.files.filter((other) => other !== file),
    );
    focus("message");
  };
  const halt = () => {
    if (view) void stop(view.id);
    focus("message");
  };
  return html`<div class="dock">
    ${draft.refusal && html`<p class="banner fails" role="alert">${icon("alert")}<span>${draft.refusal}</span></p>`}
    <div class="composer ${view?.mode === "plan" ? "planning" : ""}">
      ${commandMenu(draft)}
      ${chosenFiles(draft.files, drop)}
      ${textBox(draft, delivery, placeholder(view, delivery))}
      <div class="controls">
        <input id="picker" type="file" multiple hidden @change=${picked} />
        ${iconButton("clip", "Attach files", () => document.getElementById("picker")?.click())}
        ${view && offers("plan") ? planControl(view) : nothing}
        ${view && offers("access") ? accessControl(view) : nothing}
        <div class="sending ${draft.isEmpty ? "unwritten" : ""}">
          ${isBusy ? deliveryControl(draft) : nothing}
          ${canStop ? html`<button class="square" aria-label="Stop" title="Stop" @click=${halt}>${icon("stop")}</button>` : nothing}
          <button class="primary square" aria-label="Send" title="Send" ?disabled=${draft.isEmpty} @click=${() => submit(delivery)}>${icon("up")}</button>
        </div>
      </div>
    </div>
    <small class="usage">${view && tokensOf(view.usage) > 0 ? usageInFull(view.usage) : nothing}</small>
  </div>`;
}
