/** @import { AddressInfo } from "node:net" */

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { say, scenario, shows } from "./support/steps.js";
import { TOKEN } from "./support/world.js";

scenario("the page works under a prefix, for a host that signs people in itself", async (world) => {
  /** @type {string[]} */
  const strays = [];
  const host = createServer((asked, answer) => {
    const path = /^\/tools\/oda(\/.*)/.exec(asked.url ?? "")?.[1];
    if (!path || asked.headers.authorization) strays.push(String(asked.url));
    const headers = { ...asked.headers, authorization: `Bearer ${TOKEN}` };
    const onward = request(`${world.url}${path}`, { method: asked.method, headers }, (reply) => {
      reply.pipe(answer.writeHead(reply.statusCode ?? 502, reply.headers));
    });
    asked.pipe(onward).on("error", () => answer.destroy());
  });
  await once(host.listen(0, "127.0.0.1"), "listening");
  try {
    const page = await world.context.newPage();
    await page.goto(
      `http://127.0.0.1:${/** @type {AddressInfo} */ (host.address()).port}/tools/oda/`,
    );
    world.model.script("main", { text: "Hello from below." });
    await say(page, "Hello");
    await shows(page, "Hello from below.");
    assert.equal(await page.getByRole("button", { name: "Sign out" }).count(), 0);
    assert.deepEqual(strays, []);
  } finally {
    host.close().closeAllConnections();
  }
});
