// A chat's or helper's transcript, with whatever is under way at its end.

/** @import { Feed } from "../feed.js" */
/** @import { Scroller } from "./scroller.js" */

import { guard, html, keyed, nothing, repeat } from "../libraries.js";
import { updateNow } from "../state.js";
import { drawItem, message, reasoning } from "./items.js";
import { icon } from "./parts.js";
import "./scroller.js";

/** Only the newest items are drawn. Scrolling up brings this many more at a time. */
const BATCH = 60;
const NEAR_TOP_PX = 400;
const WAITS = {
  rate_limit: "Waiting for the model's rate limit",
  busy: "Waiting for its turn at the model",
};

/**
 * @param {Feed} feed
 * @returns {Scroller | null}
 */
export function scrollerOf(feed) {
  return document.querySelector(`oda-scroller[data-chat="${CSS.escape(feed.id)}"]`);
}

/** @param {Feed} feed */
function showEarlier(feed) {
  scrollerOf(feed)?.growUpwards(() => {
    feed.firstShown = Math.max(0, (feed.firstShown ?? 0) - BATCH);
    updateNow();
  });
}

/** @param {Feed} feed */
function history(feed) {
  const { items, seq } = feed.transcript;
  const hasGrown =
    items.length - (feed.firstShown ?? 0) > 4 * BATCH && !scrollerOf(feed)?.hasAttribute("away");
  if (feed.firstShown === undefined || hasGrown)
    feed.firstShown = Math.max(0, items.length - BATCH);
  const first = feed.firstShown;
  return guard(
    [seq, first],
    () => html`
    ${first > 0 ? html`<button class="earlier" @click=${() => showEarlier(feed)}>Show earlier</button>` : nothing}
    ${repeat(
      items.slice(first),
      (item) => item,
      (item) => guard([item.version], () => drawItem(feed.id, item)),
    )}`,
  );
}

/** @param {Feed} feed */
function underWay({ id, partial, view, transcript, wait }) {
  const isSilent = partial.text.isEmpty && !partial.reasoning && transcript.openCalls.size === 0;
  const waiting = [...transcript.waiting.values()];
  return html`
    ${
      partial.reasoning || !partial.text.isEmpty
        ? html`<div class="reply partial">
          ${partial.reasoning && reasoning(partial.text.isEmpty ? "Reasoning…" : "Reasoning", partial.reasoning)}
          <div class="prose">${partial.text.draw()}</div>
        </div>`
        : nothing
    }
    ${isSilent && view?.status === "running" ? html`<p class="note working">${icon("spinner")}${wait ? WAITS[wait] : "Working"}</p>` : nothing}
    ${repeat(
      waiting,
      ({ seq }) => seq,
      (item) =>
        message(
          id,
          item,
          item.message.waiting === "queue"
            ? "Queued for after this turn"
            : "Joins at the next step",
        ),
    )}`;
}

/**
 * @param {Feed} feed
 * @param {string} label
 * @param {unknown} [after] What follows the transcript.
 */
export function conversation(feed, label, after) {
  const scrolled = (/** @type {Event} */ { currentTarget }) => {
    const scroller = /** @type {Scroller} */ (currentTarget);
    if (feed.firstShown && !scroller.isAtEnd() && scroller.scrollTop < NEAR_TOP_PX)
      showEarlier(feed);
  };
  return keyed(
    feed,
    html`<div class="conversation">
    <oda-scroller role="region" aria-label=${label} tabindex="0" data-chat=${feed.id} @scroll=${scrolled}>
      <div class="column">
        ${feed.error && html`<p class="banner fails" role="alert">${icon("alert")}${feed.error}</p>`}
        ${feed.view && html`${history(feed)}${underWay(feed)}${after}`}
      </div>
    </oda-scroller>
    <button class="to-end" @click=${() => scrollerOf(feed)?.toEnd()}>
      ${icon("down")}${feed.requests.length > 0 ? "Waiting for you" : "Latest"}
    </button>
  </div>`,
  );
}
