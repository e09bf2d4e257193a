export { guard } from "./vendor/lit-html/directives/guard.js";
export { keyed } from "./vendor/lit-html/directives/keyed.js";
export { live } from "./vendor/lit-html/directives/live.js";
export { repeat } from "./vendor/lit-html/directives/repeat.js";
export { html, nothing, render } from "./vendor/lit-html/lit-html.js";
export { Lexer } from "./vendor/marked/lib/marked.esm.js";
