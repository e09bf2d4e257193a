// What the person is writing to a chat, and what is on its way there. Nothing typed is dropped.

/** @import { Decision, Delivery, Message } from "./wire.js" */

import { chatPath, content, isPassing, newKey, post, ROOT } from "./api.js";
import { describe, update } from "./state.js";
import { announceChange } from "./tabs.js";

/**
 * @typedef {{ key: string, text: string, files: File[], delivery: Delivery,
 *   untyped?: boolean }} Outgoing
 */

const REMEMBERED = 256;

/** @type {Map<string, Draft>} */
const drafts = new Map();

/** @param {string} chat A chat's id, or "" for one that is not open yet. */
export function draftFor(chat) {
  const draft = drafts.get(chat) ?? new Draft(chat);
  drafts.set(chat, draft);
  return draft;
}

// Text survives a reload, but files do not.
addEventListener("beforeunload", (event) => {
  const unsent = [...drafts.values()].flatMap((draft) => [draft, ...draft.outbox]);
  if (unsent.some(({ files }) => files.length > 0)) event.preventDefault();
});

export class Draft {
  text = "";
  /** @type {File[]} */
  files = [];
  /** @type {Delivery} */
  delivery = "steer";
  /** Why the last message came back. */
  refusal = "";
  /** @type {Outgoing[]} Sent one at a time, in order. */
  outbox = [];
  /** @type {Record<string, string>} What has been typed into the card of each request. */
  answers = {};

  /** @type {Outgoing | undefined} Taken back with no answer, so a resend must reuse its key. */
  #unsure;
  /** @type {string[]} What this tab has sent. */
  #sent = [];
  /** @type {AbortController | undefined} */
  #sending;
  #chat;
  #storageKey;

  /** @param {string} chat */
  constructor(chat) {
    this.#chat = chat;
    this.#storageKey = `oda:${ROOT.pathname}:draft:${chat}`;
    const saved = JSON.parse(sessionStorage.getItem(this.#storageKey) ?? "{}");
    this.text = saved.text ?? "";
    this.outbox = saved.outbox ?? [];
    this.answers = saved.answers ?? {};
    void this.#drain();
  }

  get isEmpty() {
    return this.text.trim() === "" && this.files.length === 0;
  }

  /**
   * @param {string} text
   * @param {File[]} files
   */
  set(text, files = this.files) {
    [this.text, this.files, this.refusal] = [text, files, ""];
    this.#save();
  }

  /**
   * Puts words and files in front of whatever has been typed since.
   * @param {string} text
   * @param {File[]} files
   */
  putBack(text, files = []) {
    this.set([text, this.text].filter(Boolean).join("\n\n"), [...files, ...this.files]);
  }

  /**
   * @param {string} request
   * @param {string} text
   */
  setAnswer(request, text) {
    if (text) this.answers[request] = text;
    else delete this.answers[request];
    this.#save();
  }

  /**
   * Moves words to the message box when their card has closed without them.
   * @param {Map<string, Decision | undefined>} closed
   */
  rescueAnswers(closed) {
    for (const [request, text] of Object.entries(this.answers)) {
      if (!closed.has(request)) continue;
      this.setAnswer(request, "");
      if (closed.get(request)?.text !== text.trim()) this.putBack(text.trim());
    }
  }

  /** @param {Message} message One that the chat handed back. */
  async restore({ text, attachments = [], planned }) {
    const files = attachments.map(
      async ({ name, media_type, digest }) =>
        new File([await content(this.#chat, digest)], name, { type: media_type }),
    );
    this.putBack(planned ? `/plan ${text}` : text, await Promise.all(files));
  }

  /** @param {Message} message */
  cameFromHere({ text }) {
    return this.#sent.some((sent) => sent.trim().endsWith(text.trim()));
  }

  /** @param {Delivery} delivery */
  send(delivery) {
    const { text, files } = this;
    const unsure = this.#unsure;
    const isRepeat =
      unsure?.text === text &&
      unsure.files.length === files.length &&
      unsure.files.every((file, at) => file === files[at]);
    this.outbox.push(isRepeat ? unsure : { key: newKey(), text, files, delivery });
    this.#sent = [...this.#sent.slice(-REMEMBERED), text];
    this.#unsure = undefined;
    this.delivery = "steer";
    this.set("", []);
    void this.#drain();
  }

  /**
   * Sends a control's command in line with the messages, so that a task never overtakes `/plan`.
   * @param {string} text
   */
  command(text) {
    this.outbox.push({ key: newKey(), text, files: [], delivery: "steer", untyped: true });
    this.set(this.text);
    void this.#drain();
  }

  /** Stops trying to send. */
  takeBack() {
    this.#sending?.abort();
  }

  async #drain() {
    if (this.#sending) return;
    for (let next; (next = this.outbox[0]);) {
      this.#sending = new AbortController();
      try {
        const attachments = await Promise.all(next.files.map(encode));
        const body = { text: next.text, attachments, delivery: next.delivery };
        await post(`${chatPath(this.#chat)}/messages`, body, next.key, this.#sending.signal);
        this.outbox.shift();
        this.#save();
        announceChange();
      } catch (error) {
        // Later messages may count on this one, as a task counts on `/plan`.
        for (const { text, files, untyped } of this.outbox.splice(0).reverse()) {
          this.putBack(untyped ? "" : text, files);
        }
        this.refusal = describe(error);
        if (isPassing(error)) this.#unsure = next;
      }
    }
    this.#sending = undefined;
  }

  #save() {
    const outbox = this.outbox.filter(({ files }) => files.length === 0);
    const withFiles = this.outbox.filter(({ files }) => files.length > 0);
    const text = [...withFiles, this]
      .map(({ text }) => text)
      .filter(Boolean)
      .join("\n\n");
    sessionStorage.removeItem(this.#storageKey);
    try {
      const { answers } = this;
      if (text || outbox.length > 0 || Object.keys(answers).length > 0) {
        sessionStorage.setItem(this.#storageKey, JSON.stringify({ text, outbox, answers }));
      }
    } catch {
      // Past the browser's quota, the draft lives only as long as the page.
    }
    update();
  }
}

/** @param {File} file */
async function encode(file) {
  /** @type {string} */
  const url = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
  const data = file.size > 0 ? url.slice(url.lastIndexOf(",") + 1) : "";
  return { name: file.name, media_type: await mediaType(file), data };
}

/**
 * Browsers guess from the name: source files get no type, or a wrong one such as video for `.ts`.
 * @param {File} file
 */
async function mediaType(file) {
  if (/^(text\/|image\/(?!svg)|application\/(pdf|json)$)/.test(file.type)) return file.type;
  const start = new Uint8Array(await file.slice(0, 8192).arrayBuffer());
  const isUtf16 = ["255,254", "254,255"].includes(start.slice(0, 2).join());
  return start.includes(0) && !isUtf16 ? file.type || "application/octet-stream" : "text/plain";
}
