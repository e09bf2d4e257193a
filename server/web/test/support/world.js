// A real `oda serve`, its mock model and a Chromium profile.

/** @import { ChildProcess } from "node:child_process" */
/** @import { Browser, BrowserContext, BrowserContextOptions } from "playwright-core" */

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";
import { MockModel } from "./model.js";

export const TOKEN = "a+test/token=0123456789";

const BINARY = process.env.ODA_BIN ?? join(import.meta.dirname, "../../../../target/debug/oda");

/** A name for loopback that the browser does not treat as a secure origin. */
export const PLAIN_HOST = "oda.test";

export function launch() {
  const paths = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? paths.find(existsSync);
  assert(executablePath, "Put chromium on PATH, or set CHROMIUM.");
  return chromium.launch({
    executablePath,
    args: [`--host-resolver-rules=MAP ${PLAIN_HOST} 127.0.0.1`],
  });
}

/** @param {string} url */
const team = (url) => `
${["main", "researcher", "editor"]
  .map(
    (name) => `[models.${name}]
api = "openai"
base_url = "${url}"
name = "${name}"
images = true
retry.first_delay_ms = 10`,
  )
  .join("\n")}

[agents.main]
model = "main"
tools = ["read_file", "write_file", "edit_file", "search", "list_files", "shell", "ask_user"]
helpers = ["researcher", "editor"]
access = "ask"

[agents.researcher]
model = "researcher"
tools = ["read_file", "search"]
helpers = ["editor"]

[agents.editor]
model = "editor"
description = "Changes files."
tools = ["write_file"]
`;

export class World {
  model = new MockModel();
  folder = mkdtempSync(join(tmpdir(), "oda-web-"));
  workspace = join(this.folder, "workspace");
  url = "";
  /** @type {string[]} Uncaught errors and breaches of the content security policy. */
  faults = [];
  /** @type {ChildProcess | undefined} */
  #server;
  /** @type {string[]} */
  #flags = [];

  /** @param {BrowserContext} context */
  constructor(context) {
    this.context = context;
    context.on("weberror", (error) => this.faults.push(String(error.error().stack)));
    context.on("console", (line) => {
      if (/Content Security Policy|Trusted/.test(line.text())) this.faults.push(line.text());
    });
  }

  /**
   * @param {Browser} browser
   * @param {BrowserContextOptions & { demo?: boolean, moreTeam?: string }} options
   */
  static async start(browser, { demo, moreTeam = "", ...options } = {}) {
    const world = new World(await browser.newContext(options));
    const config = join(world.folder, "team.toml");
    mkdirSync(world.workspace);
    writeFileSync(config, team(await world.model.start()) + moreTeam);
    world.#flags = demo ? ["--model", "demo"] : ["--config", config];
    await world.serve();
    return world;
  }

  /** Starts the server, on the port that it had before. */
  async serve(token = TOKEN) {
    const listen = this.url ? new URL(this.url).host : "127.0.0.1:0";
    const places = ["--data", join(this.folder, "data"), "--workspace", this.workspace];
    const env = { PATH: process.env.PATH, HOME: this.folder, ODA_TOKEN: token, RUST_LOG: "error" };
    const server = spawn(BINARY, ["serve", "--listen", listen, ...places, ...this.#flags], {
      env,
      stdio: ["ignore", "pipe", "inherit"],
    });
    this.#server = server;
    for await (const line of createInterface(server.stdout)) {
      const url = /^listening on (.*)/.exec(line)?.[1];
      if (url) return void (this.url = url);
    }
    assert.fail("oda serve did not start.");
  }

  async kill() {
    if (this.#server?.kill("SIGKILL")) await once(this.#server, "exit");
  }

  async stop() {
    await this.context.close();
    await this.kill();
    this.model.stop();
    rmSync(this.folder, { recursive: true });
  }

  /**
   * Gets, or posts `body`.
   * @param {string} path
   * @param {object} [body]
   * @returns {Promise<any>}
   */
  async api(path, body) {
    const headers = {
      Authorization: `Bearer ${TOKEN}`,
      "Content-Type": "application/json",
      Connection: "close",
    };
    const response = await fetch(`${this.url}/v1/${path}`, {
      method: body ? "POST" : "GET",
      headers,
      body: JSON.stringify(body),
    });
    assert(response.ok, `${path}: ${response.status}`);
    return response.json();
  }

  /**
   * Opens a chat through the API.
   * @param {string} [text] Its first message.
   * @returns {Promise<string>}
   */
  async chat(text) {
    const { id } = await this.api("chats", {});
    if (text) await this.api(`chats/${id}/messages`, { text });
    return id;
  }

  /** @param {string} [chat] */
  async tab(chat, url = this.url) {
    const page = await this.context.newPage();
    await page.goto(`${url}/#token=${TOKEN}${chat ? `&chat=${chat}` : ""}`);
    await page
      .getByRole(chat ? "switch" : "heading")
      .first()
      .waitFor();
    return page;
  }
}
