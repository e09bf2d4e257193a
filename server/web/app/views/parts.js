// Small pieces that many views use.

import { html, nothing, render } from "../libraries.js";
import { attempt } from "../state.js";

const ICONS = {
  alert: "M12 4 2.8 19.5h18.4zM12 10v4.5M12 17v.1",
  back: "M14.5 6l-6 6 6 6",
  check: "M5 12.5l4.5 4.5L19 7.5",
  chevron: "M9.5 6l6 6-6 6",
  clip: "M19 11.5l-7 7a4.6 4.6 0 0 1-6.5-6.5l7.3-7.3a3 3 0 0 1 4.3 4.3l-7.2 7.2a1.4 1.4 0 0 1-2-2l6.6-6.6",
  clock: "M12 4a8 8 0 1 0 0 16 8 8 0 0 0 0-16M12 8v4l2.5 2",
  close: "M6 6l12 12M18 6 6 18",
  copy: "M10 9h9a1 1 0 0 1 1 1v9a1 1 0 0 1-1 1h-9a1 1 0 0 1-1-1v-9a1 1 0 0 1 1-1M5 15a1 1 0 0 1-1-1V5a1 1 0 0 1 1-1h9a1 1 0 0 1 1 1",
  down: "M12 5v14M6 13l6 6 6-6",
  file: "M6 3.5h8l4 4v13H6zM14 3.5v4h4",
  fork: "M7 8v8M17 9c0 4-10 2-10 7M7 4a2 2 0 1 0 0 4 2 2 0 0 0 0-4M7 16a2 2 0 1 0 0 4 2 2 0 0 0 0-4M17 5a2 2 0 1 0 0 4 2 2 0 0 0 0-4",
  helpers: "M9 3.5h6v5H9zM3 15.5h6v5H3zM15 15.5h6v5h-6zM12 8.5V12M6 15.5V12h12v3.5",
  inbox: "M3.5 13 6 5h12l2.5 8v6h-17zM3.5 13h5l1.2 2.5h4.6l1.2-2.5h5",
  leave: "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
  menu: "M4 7h16M4 12h16M4 17h16",
  plan: "M3.5 6.5 5 8l3-3M3.5 13.5 5 15l3-3M12 6.5h8.5M12 13.5h8.5M12 19.5h8.5M5.5 19.5h.1",
  plus: "M12 5v14M5 12h14",
  question:
    "M12 3.5a8.5 8.5 0 1 0 0 17 8.5 8.5 0 0 0 0-17M9.6 9.6a2.4 2.4 0 1 1 3.6 2.1c-.8.5-1.2.9-1.2 1.8M12 16.5v.1",
  shield: "M12 3.5 5 6v6c0 4 3 7 7 8.5 4-1.5 7-4.5 7-8.5V6z",
  spinner: "M12 4a8 8 0 1 1-8 8",
  stop: "M7 7h10v10H7z",
  trash: "M4.5 7h15M9.5 7V4.5h5V7M6.5 7l1 13h9l1-13",
  up: "M12 19V5M6 11l6-6 6 6",
};

/** @typedef {keyof typeof ICONS} Icon */

export const LOGO = new URL("../icon.svg", import.meta.url).href;

/** @param {Icon} name */
export function icon(name) {
  return html`<svg class="icon icon-${name}" viewBox="0 0 24 24" aria-hidden="true"><path d=${ICONS[name]} /></svg>`;
}

/**
 * @param {Icon} name
 * @param {string} label
 * @param {(event: MouseEvent) => unknown} act
 */
export function iconButton(name, label, act) {
  return html`<button type="button" class="quiet square" aria-label=${label} title=${label} @click=${act}>${icon(name)}</button>`;
}

/**
 * Browsers offer the clipboard only on loopback or over TLS.
 * @param {string} label
 * @param {string} text
 */
export function copyButton(label, text) {
  if (!isSecureContext) return nothing;
  return iconButton("copy", label, ({ currentTarget }) =>
    attempt(async () => {
      await navigator.clipboard.writeText(text);
      const tick = [{ color: "var(--good)", scale: 1.25 }, {}];
      /** @type {Element} */ (currentTarget).animate(tick, { duration: 700, easing: "ease-in" });
    }),
  );
}

/** The content of a `<details>`, drawn only while that is open. */
class Folded extends HTMLElement {
  /** @type {() => unknown} */
  #content = () => nothing;

  /** @param {() => unknown} content */
  set content(content) {
    this.#content = content;
    this.#draw();
  }

  connectedCallback() {
    this.parentElement?.addEventListener("toggle", this.#draw);
  }

  #draw = () => {
    if (this.parentElement?.hasAttribute("open")) render(this.#content(), this);
  };
}
customElements.define("oda-folded", Folded);

/**
 * @param {string} className
 * @param {unknown} summary
 * @param {() => unknown} content
 */
export function fold(className, summary, content) {
  return html`<details class="fold ${className}">
    <summary>${summary}${icon("chevron")}</summary>
    <oda-folded .content=${content}></oda-folded>
  </details>`;
}

/**
 * The value of the field that an event came from.
 * @param {Event} event
 */
export function valueOf(event) {
  return /** @type {HTMLInputElement} */ (event.target).value;
}
