// Copies the page's two libraries out of node_modules. With --check it only compares them.

import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join, relative } from "node:path";

const FILES = [
  "lit-html/LICENSE",
  "lit-html/directive-helpers.js",
  "lit-html/directive.js",
  "lit-html/directives/guard.js",
  "lit-html/directives/keyed.js",
  "lit-html/directives/live.js",
  "lit-html/directives/repeat.js",
  "lit-html/lit-html.js",
  "marked/LICENSE",
  "marked/lib/marked.esm.js",
];
const packages = join(import.meta.dirname, "../node_modules");
const vendor = join(import.meta.dirname, "../app/vendor");

if (process.argv.includes("--check")) {
  const found = readdirSync(vendor, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => relative(vendor, join(entry.parentPath, entry.name)));
  assert.deepEqual(found.sort(), FILES);
  for (const file of FILES) {
    const same = readFileSync(join(vendor, file)).equals(readFileSync(join(packages, file)));
    assert(same, `app/vendor/${file} differs from its package; run "npm run vendor".`);
  }
} else {
  rmSync(vendor, { recursive: true, force: true });
  for (const file of FILES) cpSync(join(packages, file), join(vendor, file));
}
