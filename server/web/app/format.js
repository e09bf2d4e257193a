// Numbers, times and untrusted text, as people read them.

/** @import { Usage } from "./wire.js" */

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const calendar = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

/** @param {Usage | undefined} usage */
export function tokensOf(usage) {
  return usage ? usage.input_tokens + usage.output_tokens : 0;
}

/** @param {number} count */
export function tokens(count) {
  return `${compact.format(count)} tokens`;
}

/** @param {Usage} usage */
export function usageInFull({ input_tokens, cached_tokens, output_tokens, cost_micros }) {
  const cached = cached_tokens ? ` (${compact.format(cached_tokens)} cached)` : "";
  const cost = cost_micros ? ` · cost ${Number((cost_micros / 1e6).toPrecision(3))}` : "";
  return `${compact.format(input_tokens)} tokens in${cached} · ${compact.format(output_tokens)} out${cost}`;
}

/** @param {number} count */
export function bytes(count) {
  if (count < 1024) return `${count} B`;
  return count < 2 ** 20
    ? `${Math.round(count / 1024)} KiB`
    : `${(count / 2 ** 20).toFixed(1)} MiB`;
}

/** @param {number} ms */
export function duration(ms) {
  return ms < 90_000 ? `${Math.max(1, Math.round(ms / 1000))} s` : `${Math.round(ms / 60_000)} min`;
}

/**
 * The time if it is today's, and otherwise the day.
 * @param {number} unixMs
 */
export function moment(unixMs) {
  const isToday = new Date(unixMs).toDateString() === new Date().toDateString();
  return (isToday ? clock : calendar).format(unixMs);
}

/**
 * Spells out the characters that could hide or reorder what a person is asked to approve.
 * @param {string} text
 */
export function exposed(text) {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) => {
    const code = character.codePointAt(0) ?? 0;
    return `‹U+${code.toString(16).toUpperCase().padStart(4, "0")}›`;
  });
}
