// Attachments, stored and about to be sent.

/** @import { Attachment } from "../wire.js" */

import { content } from "../api.js";
import { bytes } from "../format.js";
import { html, keyed, nothing } from "../libraries.js";
import { attempt } from "../state.js";
import { icon, iconButton } from "./parts.js";

/** SVG is left out, as it can hold scripts. */
const PICTURE = /^image\/(png|jpeg|gif|webp)$/;

/** A picture whose bytes need the token, or are not uploaded yet. */
class Picture extends HTMLElement {
  #url = "";

  async connectedCallback() {
    const { load, type } = /** @type {this & { load: () => Promise<Blob>, type: string }} */ (this);
    // The file's name stays, and its download reports what is wrong.
    const blob = await load().catch(() => undefined);
    if (!blob || !this.isConnected) return;
    this.#url = URL.createObjectURL(new Blob([blob], { type }));
    this.replaceChildren(Object.assign(new Image(), { src: this.#url, alt: "" }));
  }

  disconnectedCallback() {
    URL.revokeObjectURL(this.#url);
  }
}
customElements.define("oda-picture", Picture);

/**
 * @param {string} name
 * @param {string} type
 * @param {number} size
 * @param {() => Promise<Blob>} load
 */
function label(name, type, size, load) {
  return html`${PICTURE.test(type) ? html`<oda-picture .type=${type} .load=${load}></oda-picture>` : icon("file")}
    <span class="clipped">${name}</span><small>${bytes(size)}</small>`;
}

/**
 * Saves stored content. It is never opened in the page's origin.
 * @param {string} chat
 * @param {string} digest
 * @param {string} name
 */
export function download(chat, digest, name) {
  return attempt(async () => {
    const href = URL.createObjectURL(
      new Blob([await content(chat, digest)], { type: "application/octet-stream" }),
    );
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}

/**
 * @param {string} chat
 * @param {{ attachments?: Attachment[], whole?: string }} holder A message or a call's result.
 */
export function storedFiles(chat, { attachments = [], whole }) {
  if (attachments.length === 0 && !whole) return nothing;
  const chip = (/** @type {Attachment} */ { name, media_type, bytes, digest }) =>
    html`<li><button class="file" title="Download" @click=${() => download(chat, digest, name)}>
      ${keyed(
        digest,
        label(name, media_type, bytes, () => content(chat, digest)),
      )}
    </button></li>`;
  return html`<ul class="files stored">
    ${attachments.map(chip)}
    ${
      whole &&
      html`<li><button class="file" @click=${() => download(chat, whole, "output.txt")}>
      ${icon("down")}Download the whole output
    </button></li>`
    }
  </ul>`;
}

/**
 * @param {File[]} files
 * @param {(file: File) => void} drop
 */
export function chosenFiles(files, drop) {
  if (files.length === 0) return nothing;
  const chip = (/** @type {File} */ file) => html`<li class="file">
    ${keyed(
      file,
      label(file.name, file.type, file.size, async () => file),
    )}
    ${iconButton("close", `Remove ${file.name}`, () => drop(file))}
  </li>`;
  return html`<ul class="files" aria-label="Attachments">${files.map(chip)}</ul>`;
}
