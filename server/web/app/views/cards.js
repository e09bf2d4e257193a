// The cards on which a person decides: a plan review, an approval or a question.
// No card takes the focus or is a form, so Enter decides only on a button that was moved to.

/** @import { Approval, Decision, Question, Request, Review } from "../wire.js" */
/** @import { Icon } from "./parts.js" */

import { decide, openPanel } from "../actions.js";

import { draftFor } from "../draft.js";
import { exposed, moment } from "../format.js";
import { guard, html, live, nothing, repeat } from "../libraries.js";
import { markdown } from "../markdown.js";
import { attempt, focus, state } from "../state.js";
import { argumentList, diff } from "./calls.js";
import { fold, icon, iconButton, valueOf } from "./parts.js";

/** @type {Set<string>} Requests whose decision is on its way, or has arrived. */
const deciding = new Set();

/** @param {Request} request */
const typedIn = (request) => draftFor(request.chat).answers[request.id] ?? "";

/** @param {Request} request */
const wordsOf = (request) => typedIn(request).trim() || undefined;

/** @param {Request} request */
const isMine = (request) => request.decider === state.me?.user;

/** @param {Request} request */
const isLocked = (request) => deciding.has(request.id) || !isMine(request);

/**
 * @param {Request} request
 * @param {Decision} decision
 */
function submit(request, decision) {
  if (isLocked(request)) return;
  deciding.add(request.id);
  focus(state.showsInbox ? "inbox-title" : "message");

  void attempt(async () => {
    try {
      await decide(request, decision);
    } catch (error) {
      deciding.delete(request.id);

      throw error;
    }
  });
}

/**
 * The second click of a double click must not land on the card that comes next.
 * @param {Request} request
 * @param {() => Decision} decision
 */
function onClick(request, decision) {
  return (/** @type {MouseEvent} */ event) => event.detail <= 1 && submit(request, decision());
}

/**
 * @param {Request} request
 * @param {string} label
 * @param {() => Decision} decision
 */
function button(request, label, decision, { primary = false, off = false } = {}) {
  return html`<button class=${primary ? "primary" : nothing} ?disabled=${off || isLocked(request)} @click=${onClick(request, decision)}>${label}</button>`;
}

/**
 * @param {Request} request
 * @param {string} label
 * @param {() => Decision} decision What Ctrl+Enter sends, once there are words.
 */
function field(request, label, decision) {
  const input = (/** @type {Event} */ event) =>
    draftFor(request.chat).setAnswer(request.id, valueOf(event));
  const keydown = (/** @type {KeyboardEvent} */ event) => {
    const isChord = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if (isChord && wordsOf(request)) submit(request, decision());
  };
  return html`<textarea rows="1" dir="auto" aria-label=${label} placeholder=${label} ?disabled=${isLocked(request)}
    .value=${live(typedIn(request))} @input=${input} @keydown=${keydown}></textarea>`;
}

/**
 * @param {Request} request
 * @param {Icon} mark
 * @param {string} title
 * @param {unknown} controls
 * @param {unknown} body
 */
function card(request, mark, title, controls, body) {
  return html`<section class="card ${request.kind}" role="group" aria-label=${title}>
    <header>${icon(mark)}<h2>${title}</h2>${controls}</header>
    ${body}
    ${isMine(request) ? nothing : html`<p class="hint">This is for ${request.decider} to decide.</p>`}
  </section>`;
}

/** @param {Review} request */
function review(request) {
  const hasFeedback = wordsOf(request) !== undefined;
  /** @type {() => Decision} */
  const keepPlanning = () => ({ choice: "keep_planning", text: wordsOf(request) });
  const expand = () => openPanel({ tab: "plans", plan: request.id });
  const controls = html`
    ${state.showsInbox ? nothing : html`<button class="quiet" @click=${expand}>Open in side panel</button>`}
    ${iconButton(
      "close",
      "Close the review",
      onClick(request, () => ({ choice: "close" })),
    )}`;
  return card(
    request,
    "plan",
    request.title,
    controls,
    html`
    <div class="prose plan-text" tabindex="0">${guard([request.id], () => markdown(request.plan))}</div>
    <div class="decide">
      <p class="asks">${request.question}</p>
      ${field(request, "Feedback, if the plan should change", keepPlanning)}
      <div class="choices">
        <p class="hint" aria-live="polite">${hasFeedback ? "Feedback sends the plan back. Clear it to approve." : nothing}</p>
        ${button(request, "Keep planning", keepPlanning, { primary: hasFeedback })}
        ${button(request, "Approve", () => ({ choice: "approve" }), { primary: !hasFeedback, off: hasFeedback })}
      </div>
    </div>`,
  );
}

/** @param {Approval} request */
function proposal({ arguments: values, diff: change }) {
  if (change)
    return html`${diff(change)}${fold("", "Exact arguments", () => argumentList(values))}`;
  const { command, ...others } = values;
  if (typeof command !== "string") return argumentList(values);
  return html`<pre class="command">${exposed(command)}</pre>${argumentList(others)}`;
}

/** @param {Approval} request */
function approval(request) {
  const { tool, helper_path, warning, expires_at_ms } = request;
  const hasReason = wordsOf(request) !== undefined;
  /** @type {() => Decision} */
  const deny = () => ({ choice: "deny", text: wordsOf(request) });
  const asker = helper_path?.length
    ? html`The helper <strong>${helper_path.join(" › ")}</strong>`
    : "The agent";
  const scope = tool === "shell" ? "this exact command" : tool;
  const expiry = expires_at_ms ? ` Unanswered, it is denied at ${moment(expires_at_ms)}.` : "";
  return card(
    request,
    "shield",
    "Approval",
    nothing,
    html`
    <div class="proposal">
      <p>${asker} asks to run ${tool ? html`<code>${tool}</code>` : "a tool"}.${expiry}</p>
      ${warning && html`<p class="banner warns">${icon("alert")}${warning}</p>`}
      ${guard([request.id], () => proposal(request))}
    </div>
    <div class="decide">
      ${field(request, "A reason, if you deny it", deny)}
      <div class="choices">
        <p class="hint">${hasReason ? "A reason goes with Deny. Clear it to approve." : `Always covers ${scope} in this chat.`}</p>
        ${button(request, "Deny", deny, { primary: hasReason })}
        ${button(request, "Always allow", () => ({ choice: "always" }), { off: hasReason })}
        ${button(request, "Approve", () => ({ choice: "approve" }), { primary: !hasReason, off: hasReason })}
      </div>
    </div>`,
  );
}

/** @param {Question} request */
function question(request) {
  const answer = () => ({ text: wordsOf(request) });
  const close = iconButton(
    "close",
    "Close the question",
    onClick(request, () => ({ choice: "close" })),
  );
  return card(
    request,
    "question",
    "Question",
    close,
    html`
    <div class="proposal">
      <div class="prose">${guard([request.id], () => markdown(request.question))}</div>
      <div class="options">${request.options?.map((text) => button(request, text, () => ({ text })))}</div>
    </div>
    <div class="decide inline">
      ${field(request, "Your answer", answer)}
      ${button(request, "Answer", answer, { primary: true, off: !wordsOf(request) })}
    </div>`,
  );
}

/**
 * Cards are keyed, so that a new request never inherits the focus of a button.
 * @param {Request[]} requests
 * @param {(request: Request) => unknown} [caption]
 */
export function cards(requests, caption) {
  const draw = (/** @type {Request} */ request) => {
    if (request.kind === "review") return review(request);
    if (request.kind === "approval") return approval(request);
    return request.kind === "question" ? question(request) : nothing;
  };
  return repeat(
    requests,
    ({ id }) => id,
    (request) => html`${caption?.(request)}${draw(request)}`,
  );
}
