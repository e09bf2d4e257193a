// Untrusted Markdown, drawn from its tokens. No string is ever parsed as HTML.

/** @import { MarkedToken, Token, Tokens } from "marked" */

import { guard, html, Lexer, nothing } from "./libraries.js";
import { copyButton } from "./views/parts.js";

/** Longer or deeper input stays plain text, so that no reply can hold the page up. */
const MOST_CHARACTERS = 300_000;
const MOST_INLINE_CHARACTERS = 20_000;
const DEEPLY_NESTED = /^(?:[ \t]*(?:>|[-+*][ \t]|\d+[.)][ \t])){24}/m;

const SAFE_LINK = /^(https?:\/\/|mailto:)/i;

/** @type {Record<string, string>} */
const ENTITIES = {
  "&amp;": "&",
  "&lt;": "<",
  "&gt;": ">",
  "&quot;": '"',
  "&apos;": "'",
  "&nbsp;": "\u00a0",
  "&ndash;": "–",
  "&mdash;": "—",
  "&hellip;": "…",
  "&rarr;": "→",
  "&larr;": "←",
  "&times;": "×",
  "&copy;": "©",
};

class BoundedLexer extends Lexer {
  /** @type {Lexer["inlineTokens"]} */
  inlineTokens(source, tokens = []) {
    if (source.length <= MOST_INLINE_CHARACTERS) return super.inlineTokens(source, tokens);
    tokens.push({ type: "text", raw: source, text: source });
    return tokens;
  }
}

/**
 * @param {string} source
 * @returns {Token[]}
 */
export function parse(source) {
  try {
    if (source.length <= MOST_CHARACTERS && !DEEPLY_NESTED.test(source)) {
      return new BoundedLexer({ gfm: true, breaks: true }).lex(source.replace(/^\ufeff/, ""));
    }
  } catch {
    // It overflowed the stack.
  }
  return [{ type: "html", block: true, raw: source, text: source }];
}

/** @param {string} source */
export function markdown(source) {
  return draw(parse(source));
}

/**
 * @param {Token[] | undefined} tokens
 * @returns {unknown[]}
 */
export function draw(tokens = []) {
  return tokens.map((token) => drawToken(/** @type {MarkedToken} */ (token)));
}

/**
 * The words of some tokens, without their marks.
 * @param {Token[]} tokens
 * @returns {string}
 */
function words(tokens) {
  const of = (/** @type {Tokens.Generic} */ token) =>
    token.tokens ? words(token.tokens) : decode(token.text ?? " ");
  return tokens.map(of).join("");
}

/**
 * The headings that are not inside another block.
 * @param {Token[]} tokens
 */
export function outline(tokens) {
  const headings = /** @type {Tokens.Heading[]} */ (
    tokens.filter(({ type }) => type === "heading")
  );
  return headings.map(({ depth, tokens }) => ({ depth, text: words(tokens) }));
}

/** @param {string} text */
function decode(text) {
  return text.replace(/&[a-z]+;/g, (entity) => ENTITIES[entity] ?? entity);
}

/** @param {MarkedToken} token */
function drawToken(token) {
  switch (token.type) {
    case "space":
    case "def":
      return nothing;
    case "heading":
      // The page's own headings take the first two levels.
      return html`<div role="heading" aria-level=${token.depth + 2} tabindex="-1" dir="auto" class="h${token.depth}">${draw(token.tokens)}</div>`;
    case "paragraph":
      return html`<p dir="auto">${draw(token.tokens)}</p>`;
    case "blockquote":
      return html`<blockquote>${draw(token.tokens)}</blockquote>`;
    case "hr":
      return html`<hr />`;
    case "list": {
      const items = token.items.map(
        (item) => html`<li class=${item.task ? "task" : nothing}>${draw(item.tokens)}</li>`,
      );
      return token.ordered ? html`<ol start=${token.start}>${items}</ol>` : html`<ul>${items}</ul>`;
    }
    case "checkbox":
      return html`<input type="checkbox" disabled .checked=${token.checked} aria-label="Done" />`;
    case "code":
      return html`<div class="code">
        <div class="code-head"><span>${token.lang}</span>${copyButton("Copy code", token.text)}</div>
        <pre tabindex="0"><code>${token.text}</code></pre>
      </div>`;
    case "table":
      return table(token);
    case "strong":
      return html`<strong>${draw(token.tokens)}</strong>`;
    case "em":
      return html`<em>${draw(token.tokens)}</em>`;
    case "del":
      return html`<del>${draw(token.tokens)}</del>`;
    case "codespan":
      return html`<code>${token.text}</code>`;
    case "br":
      return html`<br />`;
    case "link":
      return link(token.href, token.tokens.length > 0 ? draw(token.tokens) : token.href);
    case "image":
      return link(token.href, `[Image: ${token.text || token.href}]`);
    case "escape":
      return token.text;
    case "text":
      return token.tokens ? draw(token.tokens) : decode(token.text);
    case "html":
      if (/^<br ?\/?>$/i.test(token.raw)) return html`<br />`;
      return token.block ? html`<p class="plain">${token.raw.trimEnd()}</p>` : token.raw;
    default:
      return token.raw;
  }
}

/**
 * @param {string} address
 * @param {unknown} label
 */
function link(address, label) {
  const href = decode(address);
  if (!SAFE_LINK.test(href)) return label;
  return html`<a href=${href} title=${href} target="_blank" rel="noopener noreferrer">${label}</a>`;
}

/** @param {Tokens.Table} token */
function table({ header, rows }) {
  const head = header.map(
    (cell) => html`<th class=${cell.align ?? nothing}>${draw(cell.tokens)}</th>`,
  );
  const row = (/** @type {Tokens.TableCell[]} */ cells) =>
    html`<tr>${cells.map((cell) => html`<td class=${cell.align ?? nothing}>${draw(cell.tokens)}</td>`)}</tr>`;
  return html`<div class="table" tabindex="0">
    <table><thead><tr>${head}</tr></thead><tbody>${rows.map(row)}</tbody></table>
  </div>`;
}

/** Markdown that arrives in pieces. Only its last blocks are read and drawn again. */
export class GrowingMarkdown {
  /** @type {Token[]} */
  #blocks = [];
  /** How many of the blocks can no longer change. */
  #settled = 0;
  #tail = "";
  #isStale = false;

  get isEmpty() {
    return this.#settled === 0 && this.#tail.trim() === "";
  }

  /** @param {string} text */
  append(text) {
    this.#tail += text.replaceAll("\r", "");
    this.#isStale = true;
  }

  draw() {
    if (this.#isStale) this.#read();
    return this.#blocks.map((block) => guard([block], () => draw([block])));
  }

  #read() {
    // The last block may yet turn out to continue the one before the gap, as "2" becomes "2. ".
    const OPEN_BLOCKS = 3;
    const blocks = parse(this.#tail);
    this.#blocks = this.#blocks.slice(0, this.#settled).concat(blocks);
    this.#isStale = false;
    const open = blocks
      .slice(-OPEN_BLOCKS)
      .map(({ raw }) => raw)
      .join("");
    if (blocks.length > OPEN_BLOCKS && this.#tail.endsWith(open)) {
      this.#settled += blocks.length - OPEN_BLOCKS;
      this.#tail = open;
    }
  }
}
