// Follows one chat or helper: by its stream when a connection can be spared, else by polling.

/** @import { ChatView, Event, Live, Wait } from "./wire.js" */
/** @import { MessageItem } from "./transcript.js" */

import { chatPath, failedWith, get, isPassing, stream } from "./api.js";
import { GrowingMarkdown } from "./markdown.js";
import { describe, state, update } from "./state.js";
import { onChange, withSlot } from "./tabs.js";
import { Alarm, sleep } from "./timing.js";
import { Transcript } from "./transcript.js";

const POLL_MS = { busy: 400, idle: 1500, hidden: 15_000 };
/** A stream can die unnoticed, so the chat is checked this often even while one is open. */
const CHECK_MS = 10_000;
const LEAST_GAP_MS = 80;
const PAGE = 1000;
const PAGES_AT_ONCE = 3;

export class Feed {
  transcript = new Transcript();
  /** @type {ChatView | undefined} Set once the transcript has first caught up. */
  view;
  /** The reply that is being written. */
  partial = { text: new GrowingMarkdown(), reasoning: "" };
  /** @type {Wait | null} Why the request to the model has not been sent yet. */
  wait = null;
  /** Why the chat cannot be shown. */
  error = "";
  /** @type {number | undefined} The first item that is drawn. */
  firstShown;
  /** @type {(item: MessageItem) => void} */
  onReturned = () => {};
  onRefreshed = () => {};

  #alarm = new Alarm();
  #closed = false;
  #insists = true;
  /** @type {AbortController | undefined} */
  #stream;
  #heardAtMs = 0;

  /** @param {string} id */
  constructor(id) {
    this.id = id;
    onChange.add(this.#look);
    addEventListener("focus", this.attend);
    void this.#follow();
  }

  /** The open requests. The log may know of a decision before the view does. */
  get requests() {
    return this.view?.requests.filter(({ id }) => !this.transcript.closedRequests.has(id)) ?? [];
  }

  /** The person is looking at this chat, so it gets a stream even if another tab must do without. */
  attend = () => {
    this.#insists = !this.#stream;
    this.#alarm.ring();
  };

  close() {
    this.#closed = true;
    onChange.delete(this.#look);
    removeEventListener("focus", this.attend);
    this.#stream?.abort();
    this.#alarm.ring();
  }

  #look = () => {
    if (document.hidden) this.#stream?.abort();
    this.#alarm.ring();
  };

  async #follow() {
    while (!this.#closed) {
      try {
        if (state.phase === "ready") await this.#refresh();
      } catch (error) {
        this.#stream?.abort();
        if (failedWith(error, 404)) this.#end();
        else if (!isPassing(error) && !failedWith(error, 401)) this.error = describe(error);
      }
      update();
      await sleep(LEAST_GAP_MS);
      const busy = this.view?.status === "running" ? POLL_MS.busy : POLL_MS.idle;
      await this.#alarm.sleep(this.#stream ? CHECK_MS : document.hidden ? POLL_MS.hidden : busy);
    }
  }

  async #refresh() {
    /** @type {ChatView} */
    const view = await get(chatPath(this.id));
    const isSilent = performance.now() - this.#heardAtMs > CHECK_MS;
    if (isSilent && this.transcript.seq < view.seq) this.#stream?.abort();
    if (!this.#stream) await this.#catchUp(view.seq);
    if (this.#closed) return;
    this.view = view;
    this.error = "";
    this.onRefreshed();
    if (!this.#stream && !document.hidden) void this.#listen();
  }

  /**
   * Events are numbered with no gap, so several pages can be asked for at once.
   * @param {number} last
   */
  async #catchUp(last) {
    for (
      let from = this.transcript.seq;
      from < last && !this.#closed;
      from += PAGES_AT_ONCE * PAGE
    ) {
      const starts = Array.from({ length: PAGES_AT_ONCE }, (_, at) => from + at * PAGE);
      const pages = await Promise.all(
        starts.map((after) => this.#read(after, Math.min(after + PAGE, last))),
      );
      pages.flat().forEach((event) => this.#fold(event));
    }
  }

  /**
   * @param {number} after
   * @param {number} last
   */
  async #read(after, last) {
    /** @type {Event[]} */
    const all = [];
    while (after + all.length < last) {
      const from = after + all.length;
      const { events } = await get(
        `${chatPath(this.id)}/events?after=${from}&limit=${last - from}`,
      );
      if (events.length === 0) throw new Error("The chat's log ends sooner than it should.");
      all.push(...events);
    }
    return all;
  }

  async #listen() {
    const control = new AbortController();
    const insists = this.#insists;
    this.#insists = false;
    const read = async () => {
      if (this.#stream || this.#closed) return;
      this.#stream = control;
      this.#heardAtMs = performance.now();
      const path = `${chatPath(this.id)}/stream?after=${this.transcript.seq}`;
      // However it ends, polling takes over and finds out why.
      await stream(path, control.signal, (data) => this.#take(data)).catch(() => {});
      control.abort();
      this.#stream = undefined;
      this.wait = null;
      this.#voidPartial();
      setTimeout(() => this.#alarm.ring(), POLL_MS.busy);
    };
    await withSlot(insists, read, () => control.abort());
  }

  /** @param {Event | Live} data */
  #take(data) {
    this.#heardAtMs = performance.now();
    if (data.type === "text_delta") this.partial.text.append(data.text);
    else if (data.type === "reasoning_delta") this.partial.reasoning += data.text;
    else if (data.type === "withdrawn") this.#voidPartial();
    else if (data.type === "model_wait") this.wait = data.reason;
    else if (data.type === "deleted") this.#end();
    else {
      if ("seq" in data) this.#fold(data);
      this.#alarm.ring();
    }
    update();
  }

  /** @param {Event} event */
  #fold(event) {
    if (event.seq <= this.transcript.seq) return;
    const returned =
      event.type === "message_returned" && this.transcript.waiting.get(event.message);
    this.transcript.fold(event);
    if (!this.view) return;
    if (["reply", "retrying", "turn_ended"].includes(event.type)) this.#voidPartial();
    if (returned) this.onReturned(returned);
  }

  #voidPartial() {
    this.partial = { text: new GrowingMarkdown(), reasoning: "" };
  }

  #end() {
    this.error = this.view ? "This chat was deleted." : "There is no such chat.";
    this.view = undefined;
    this.close();
  }
}
