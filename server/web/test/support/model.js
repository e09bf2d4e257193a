// An OpenAI-compatible server on loopback that says what a test tells it to.

/** @import { AddressInfo } from "node:net" */
/** @import { ServerResponse } from "node:http" */

import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

/**
 * @typedef {object} Step One answer.
 * @property {string | AsyncIterable<string>} [text]
 * @property {string} [reasoning]
 * @property {[string, object][]} [calls] Each tool's name and arguments.
 * @property {number} [status] Fails with this status, and `text` as the message.
 * @property {Record<string, string>} [headers] Those of the failure.
 * @property {boolean} [breaks] Drops the connection after the text.
 */

/** A request waits until its agent has been given a step, so a test can hold a chat busy. */
export class MockModel {
  /** @type {{ model: string, messages: { role: string, content: unknown }[] }[]} */
  requests = [];
  /** @type {{ agent: string, step: Step }[]} */
  #steps = [];
  /** @type {{ agent: string, response: ServerResponse, tokens: number }[]} */
  #waiting = [];
  #server = createServer(async (request, response) => {
    const body = /** @type {MockModel["requests"][0]} */ (await json(request));
    this.requests = [...this.requests.slice(-20), body];
    this.#waiting.push({
      agent: body.model,
      response,
      tokens: Math.ceil(Number(request.headers["content-length"]) / 4),
    });
    this.#match();
  });

  async start() {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    return `http://127.0.0.1:${/** @type {AddressInfo} */ (this.#server.address()).port}/v1`;
  }

  stop() {
    this.#server.close().closeAllConnections();
  }

  /**
   * @param {string} agent
   * @param {Step[]} steps
   */
  script(agent, ...steps) {
    this.#steps.push(...steps.map((step) => ({ agent, step })));
    this.#match();
  }

  #match() {
    this.#waiting = this.#waiting.filter(({ agent, response, tokens }) => {
      if (response.destroyed) return false;
      const at = this.#steps.findIndex((next) => next.agent === agent);
      const next = at < 0 ? undefined : this.#steps.splice(at, 1)[0];
      if (next) void answer(response, next.step, tokens);
      return !next;
    });
  }
}

/**
 * @param {ServerResponse} response
 * @param {Step} step
 * @param {number} tokens
 */
async function answer(
  response,
  { text = "", reasoning, calls = [], status, headers, breaks },
  tokens,
) {
  if (status)
    return response.writeHead(status, headers).end(JSON.stringify({ error: { message: text } }));
  response.writeHead(200, { "Content-Type": "text/event-stream" });
  /** @type {(delta: object, finish_reason?: string, usage?: object) => void} */
  const send = (delta, finish_reason, usage) =>
    void response.write(
      `data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason }], usage })}\n\n`,
    );
  if (reasoning) send({ reasoning_content: reasoning });
  for await (const content of typeof text === "string" ? [text] : text) {
    if (response.destroyed) break;
    send({ content });
  }
  if (breaks) return response.destroy();
  for (const [index, [name, values]] of calls.entries()) {
    send({
      tool_calls: [
        { index, id: `call_${index}`, function: { name, arguments: JSON.stringify(values) } },
      ],
    });
  }
  send({}, calls.length > 0 ? "tool_calls" : "stop", {
    prompt_tokens: tokens,
    completion_tokens: 120,
  });
  return response.end("data: [DONE]\n\n");
}

/**
 * Text that drips spaces after its start until `go` is called. A stream that opens in mid-reply
 * gets the text so far with the next piece.
 * @param {string} start
 * @param {string} rest
 */
export function paused(start, rest) {
  let isPaused = true;
  async function* pieces() {
    for (const piece of start) yield sleep(1, piece);
    while (isPaused) yield sleep(100, " ");
    yield rest;
  }
  return { text: pieces(), go: () => (isPaused = false) };
}

/**
 * @param {string} plan
 * @returns {Step}
 */
export function presents(plan) {
  return { calls: [["exit_plan_mode", { plan }]] };
}
