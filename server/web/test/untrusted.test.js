import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { presents } from "./support/model.js";
import { button, card, conversation, scenario, shows } from "./support/steps.js";

/** @param {string} origin */
const hostile = (origin) => `# A plan <img src=x onerror="document.title='taken'">

<script>document.title = "taken"</script>

<iframe src="${origin}/stray"></iframe> <style>body { display: none }</style>

<form action="${origin}/stray"><button>Approve</button></form>

[one](javascript:alert(1)) [two](JaVaScRiPt&#58;alert(1)) [three](data:text/html,x) [four](/stray)
[five][ref] <vbscript:x> [six](<java\tscript:alert(1)>) [safe](${origin}/safe "\\" onclick=\\"alert(1)")

![tracker](${origin}/stray.png)

[ref]: javascript:alert(1)

| <svg onload=alert(1)> |
|---|
| \`<b>code</b>\` |

\`\`\`"><script>alert(1)</script>
</code></pre><script>alert(1)</script>
\`\`\`
`;

scenario("hostile Markdown stays text wherever it is shown", async (world) => {
  const text = hostile(world.url);
  /** @type {string[]} */
  const strays = [];
  world.context.on("request", (request) => {
    if (!/\/(v1\/|web\/|$)/.test(request.url())) strays.push(request.url());
  });
  writeFileSync(join(world.workspace, "page.html"), text);
  world.model.script(
    "main",
    { text, reasoning: text, calls: [["read_file", { path: "page.html" }]] },
    presents(text),
  );
  const page = await world.tab(await world.chat(`/plan ${text}`));
  await button(card(page, "Plan review"), "Open in side panel").click();
  for (const summary of await page.locator("summary").all()) await summary.click();
  await shows(page.locator("pre.output"), "<script>");
  await shows(page.getByRole("complementary"), '<script>document.title = "taken"</script>');

  const active = page.locator(
    "body :is(script, iframe, style, form, b, [onerror], [onload], [onclick]), main img, aside img",
  );
  assert.equal(await active.count(), 0);
  assert.equal(await button(page, "Approve").count(), 1);
  const links = await page
    .locator(".prose a")
    .evaluateAll((all) =>
      all.map((link) => `${link.getAttribute("href")} ${link.getAttribute("rel")}`),
    );
  assert.deepEqual(
    new Set(links),
    new Set(["safe", "stray.png"].map((path) => `${world.url}/${path} noopener noreferrer`)),
  );
  assert.deepEqual(strays, []);
});

scenario("Markdown built to stall a parser leaves the page working", async (world) => {
  const stalls = [
    "> ".repeat(20_000),
    "- ".repeat(20_000),
    "*a _b ".repeat(20_000),
    "[".repeat(100_000),
    "![".repeat(3000),
  ];
  /** @type {import("./support/model.js").Step[]} */
  const steps = stalls.map((text, at) => ({ text, calls: [["search", { pattern: `${at}` }]] }));
  world.model.script("main", ...steps, { text: "Still here." });
  const page = await world.tab(await world.chat("Go"));
  await shows(conversation(page), "Still here.");
});

scenario(
  "the policy blocks markup and scripts that get past the page's own care",
  async (world) => {
    const page = await world.tab();
    await assert.rejects(
      page.evaluate(() => (document.body.innerHTML = "<b>markup</b>")),
      /TrustedHTML/,
    );
    const blocked = await page.evaluate(
      (source) =>
        new Promise((resolve) => {
          addEventListener(
            "securitypolicyviolation",
            (event) => event.blockedURI === source && resolve(event.effectiveDirective),
          );
          new Image().src = source;
        }),
      `${world.url.replace("127.0.0.1", "localhost")}/stray.png`,
    );
    assert.equal(blocked, "img-src");
    world.faults.length = 0;
  },
);
