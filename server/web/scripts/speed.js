// Measures how fast a long chat opens, and how typing feels while a reply streams.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { reaches } from "../test/support/showcase.js";
import { launch, TOKEN, World } from "../test/support/world.js";

const EVENTS = 5000;
const OPENINGS = 7;
const SECTION = `## A finding

The **parser** reads \`config.toml\` twice, and [the cache](https://example.com/) misses each time.

- Read it once
- Keep it in memory

\`\`\`rust
let config = Config::load(path)?;
\`\`\`

`;

/** @param {number[]} times */
function spread(times) {
  const sorted = times.toSorted((a, b) => a - b);
  const at = (/** @type {number} */ share) =>
    sorted[Math.ceil(share * sorted.length) - 1]?.toFixed(0);
  return `median ${at(0.5)} ms, 95th percentile ${at(0.95)} ms, worst ${at(1)} ms (n = ${sorted.length})`;
}

/**
 * Reads the CPU time that a page's main thread has used, which other load disturbs little.
 * @param {import("playwright-core").Page} page
 */
async function meter(page) {
  const session = await page.context().newCDPSession(page);
  await session.send("Performance.enable");
  return async () => {
    const { metrics } = await session.send("Performance.getMetrics");
    return 1000 * Number(metrics.find(({ name }) => name === "ThreadTime")?.value);
  };
}

const browser = await launch();
const world = await World.start(browser, { viewport: { width: 1440, height: 900 } });
try {
  writeFileSync(join(world.workspace, "file.txt"), "A line of a file.\n".repeat(40));
  const chat = await world.chat();
  let seq = 0;
  while (seq < EVENTS) {
    /** @type {[string, object]} */
    const read = ["read_file", { path: "file.txt" }];
    world.model.script(
      "main",
      { text: "I will read it.", calls: [read, read, read] },
      { text: SECTION.repeat(2) },
    );
    await world.api(`chats/${chat}/messages`, { text: `Question after event ${seq}` });
    ({ seq } = await reaches(world, chat, "idle"));
  }

  const [openings, work] = /** @type {[number[], number[]]} */ ([[], []]);
  for (let count = 0; count < OPENINGS; count += 1) {
    const context = await browser.newContext({ viewport: { width: 1440, height: 900 } });
    const page = await context.newPage();
    const busyMs = await meter(page);
    await page.addInitScript(() => {
      const look = () =>
        document.querySelector(".turn-end")
          ? setTimeout(() => performance.mark("painted"))
          : requestAnimationFrame(look);
      look();
    });
    await page.goto(`${world.url}/#token=${TOKEN}&chat=${chat}`);
    const painted = () => performance.getEntriesByName("painted")[0]?.startTime;
    openings.push(
      Number(await (await page.waitForFunction(painted, null, { polling: 500 })).jsonValue()),
    );
    work.push(await busyMs());
    await context.close();
  }
  console.log(
    `From navigation to a painted chat of ${seq} events, with a cold cache: ${spread(openings)}`,
  );

  console.log(`  CPU time of the page's main thread: ${spread(work)}`);

  let [isTyping, streamed] = [true, 0];
  async function* reply() {
    while (isTyping) {
      for (const piece of SECTION.match(/[^]{1,20}/g) ?? []) {
        streamed += piece.length;
        yield piece;
        await sleep(10);
      }
    }
  }
  const page = await world.tab(chat);
  world.model.script("main", { text: reply() });
  await world.api(`chats/${chat}/messages`, { text: "Go on" });
  await page.locator(".partial").waitFor();
  const delays = await page.evaluateHandle(() => {
    /** @type {number[]} */
    const delays = [];
    addEventListener("keydown", ({ timeStamp }) =>
      requestAnimationFrame(() => setTimeout(() => delays.push(performance.now() - timeStamp))),
    );
    return delays;
  });
  await page.getByLabel("Message", { exact: true }).focus();
  const busyMs = await meter(page);
  const [busyBefore, started] = [await busyMs(), performance.now()];
  await page.keyboard.type("The quick brown fox jumps over the lazy dog. ".repeat(6), {
    delay: 50,
  });
  const share = ((await busyMs()) - busyBefore) / (performance.now() - started);
  isTyping = false;
  console.log(
    `From key to painted frame while ${streamed} characters streamed: ${spread(await delays.jsonValue())}`,
  );
  console.log(`  The main thread used ${(100 * share).toFixed(0)}% of a core.`);
} finally {
  await world.stop();
  await browser.close();
}
