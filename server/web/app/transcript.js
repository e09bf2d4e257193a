// Folds a chat's events into the items that a person reads.

/** @import { Decision, Event, Message, Outcome, Reply, Review, ToolCall, ToolResult } from "./wire.js" */

/**
 * An item is redrawn only when its `version` changes.
 * @typedef {{ seq: number, version: number }} Base
 * @typedef {Base & { kind: "message", message: Message, returned?: boolean }} MessageItem
 * @typedef {Base & { kind: "reply", reply: Reply }} ReplyItem
 * @typedef {Base & { kind: "call", call: ToolCall, started?: boolean, abandoned?: boolean,
 *   result?: ToolResult, helper?: { id: string, agent: string } }} CallItem
 * @typedef {Base & { kind: "plan", review: Review, number: number, closed?: boolean,
 *   decision?: Decision, result?: string }} PlanItem
 * @typedef {Base & { kind: "command", text: string, reply: string }} CommandItem
 * @typedef {Base & { kind: "note", text: string, detail?: string, warns?: boolean }} NoteItem
 * @typedef {Base & { kind: "end", outcome: Outcome, error?: string, answer: string,
 *   tokens: number, at_ms: number }} EndItem
 * @typedef {MessageItem | ReplyItem | CallItem | PlanItem | CommandItem | NoteItem | EndItem} Item
 */

import { duration, tokensOf } from "./format.js";

export const PRESENT_PLAN = "exit_plan_mode";

export class Transcript {
  /** The last event that was folded. */
  seq = 0;
  /** @type {Item[]} Only ever appended to. */
  items = [];
  /** @type {PlanItem[]} */
  plans = [];
  /** @type {Map<number, MessageItem>} Messages that have not joined the conversation yet. */
  waiting = new Map();
  /** @type {Map<string, Decision | undefined>} */
  closedRequests = new Map();
  /** @type {Map<number, CallItem>} Calls with no result yet. */
  openCalls = new Map();
  #turn = { tokens: 0, answer: "" };

  /**
   * Takes the next event. One of an unknown type shows nothing.
   * @param {Event} event
   */
  fold(event) {
    const base = { seq: (this.seq = event.seq), version: 0 };
    switch (event.type) {
      case "message":
        if (event.waiting)
          this.waiting.set(event.seq, { ...base, kind: "message", message: event });
        else this.items.push({ ...base, kind: "message", message: event });
        break;
      case "message_joined":
      case "message_returned": {
        const item = this.waiting.get(event.message);
        this.waiting.delete(event.message);
        if (item) this.items.push({ ...item, returned: event.type === "message_returned" });
        break;
      }
      case "command":
        this.items.push({ ...base, kind: "command", text: event.text, reply: event.reply });
        break;
      case "notice":
        this.#note(event.text);
        break;
      case "retrying": {
        const text = `Trying again in ${duration(event.delay_ms)}: ${event.error}`;
        this.items.push({ ...base, kind: "note", text, warns: true });
        break;
      }
      case "usage_counted":
        this.#turn.tokens += tokensOf(event.usage);
        break;
      case "turn_started":
        this.#turn = { tokens: 0, answer: "" };
        break;
      case "reply":
        this.#reply(event);
        break;
      case "call_started":
      case "call_deferred":
        revise(this.openCalls.get(event.call), { started: true });
        break;
      case "helper_started":
        revise(this.openCalls.get(event.call), {
          helper: { id: event.helper, agent: event.agent },
        });
        break;
      case "call_finished":
        this.#finish(event);
        break;
      case "request_opened":
        if (event.request.kind === "review") this.#plan(event.request);
        break;
      case "request_closed": {
        this.closedRequests.set(event.request, event.decision);
        const plan = this.plans.at(-1);
        if (plan?.review.id === event.request)
          revise(plan, { closed: true, decision: event.decision });
        break;
      }
      case "compacted":
        this.#note("The conversation so far was summarised for the model.", event.summary);
        break;
      case "history_copied":
        this.#note("This helper was shown its caller's conversation.");
        break;
      case "turn_ended": {
        const { outcome, error, at_ms } = event;
        this.items.push({ ...base, kind: "end", outcome, error, at_ms, ...this.#turn });
        break;
      }
      case "forked":
        this.#fork();
        break;
    }
  }

  /**
   * @param {string} text
   * @param {string} [detail]
   */
  #note(text, detail) {
    this.items.push({ seq: this.seq, version: 0, kind: "note", text, detail });
  }

  /** @param {Reply} reply */
  #reply(reply) {
    const base = { seq: this.seq, version: 0 };
    this.#turn = { tokens: this.#turn.tokens + tokensOf(reply.usage), answer: reply.text };
    if (reply.text.trim() || reply.reasoning || reply.stop) {
      this.items.push({ ...base, kind: "reply", reply });
    }
    for (const call of reply.calls ?? []) {
      /** @type {CallItem} */
      const item = { ...base, kind: "call", call };
      this.items.push(item);
      this.openCalls.set(call.id, item);
    }
  }

  /** @param {Review} review */
  #plan(review) {
    /** @type {PlanItem} */
    const item = { seq: this.seq, version: 0, kind: "plan", review, number: this.plans.length + 1 };
    this.items.push(item);
    this.plans.push(item);
  }

  /** @param {ToolResult} result */
  #finish(result) {
    const [item, plan] = [this.openCalls.get(result.call), this.plans.at(-1)];
    this.openCalls.delete(result.call);
    const answersReview = item?.call.name === PRESENT_PLAN && plan?.closed && !plan.result;
    if (answersReview && plan.seq > item.seq) revise(plan, { result: result.text });
    else revise(item, { result });
  }

  /** A fork keeps the history, but none of the work that was under way. */
  #fork() {
    this.openCalls.forEach((item) => revise(item, { abandoned: true }));
    this.openCalls.clear();
    this.waiting.clear();
    revise(this.plans.at(-1), { closed: true });
    this.#note("Forked from another chat.");
  }
}

/**
 * @template {Item} T
 * @param {T | undefined} item
 * @param {Partial<T>} change
 */
function revise(item, change) {
  if (item) Object.assign(item, change, { version: item.version + 1 });
}
