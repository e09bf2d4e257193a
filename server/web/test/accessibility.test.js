/** @import { Page } from "playwright-core" */

import assert from "node:assert/strict";
import axe from "axe-core";
import { showcase } from "./support/showcase.js";
import { box, button, card, goes, scenario, shows } from "./support/steps.js";

/** @param {Page} page */
async function audit(page) {
  await page.evaluate(`window.axe ?? (() => { ${axe.source} })(); undefined`);
  /** @type {axe.Result[]} */
  const violations = await page.evaluate(
    "axe.run({ resultTypes: ['violations'] }).then((found) => found.violations)",
  );
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  assert.deepEqual(
    serious.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`)),
    [],
  );
  const spills = await page
    .locator("html, main, .bar, .controls")
    .evaluateAll((all) =>
      all.filter((part) => part.scrollWidth > part.clientWidth).map((part) => part.className),
    );
  assert.deepEqual(spills, []);
}

const LOOKS = /** @type {const} */ ({
  "in light": { colorScheme: "light" },
  "in dark": { colorScheme: "dark" },
  "on a phone": { viewport: { width: 360, height: 740 }, hasTouch: true, isMobile: true },
});

for (const [look, options] of Object.entries(LOOKS)) {
  scenario(
    `axe finds nothing serious ${look}, and nothing spills sideways`,
    async (world) => {
      const chats = await showcase(world);
      const page = await world.tab(chats.review);
      await button(page, "Open in side panel").click();
      await audit(page);
      await button(page, "Close the side panel").click();
      await page.getByRole("button", { name: "Helpers" }).click();
      await page.getByRole("button", { name: /researcher.*Done/ }).click();
      await shows(page.getByRole("complementary"), "Every route passes");
      await audit(page);

      await page.goto(`${world.url}/#inbox`);
      await card(page, "Approval").waitFor();
      await audit(page);

      await page.goto(`${world.url}/#chat=${chats.answered}`);
      await page.getByText("Reasoning").click();
      await box(page).fill("/");
      await page.getByRole("listbox").waitFor();
      await audit(page);

      if ("isMobile" in options) await button(page, "Show chats").click();
      await page.getByRole("link", { name: "Running" }).click();
      await page.getByRole("switch").click();
      await shows(page, "On from the next step");
      await audit(page);

      if ("isMobile" in options) await button(page, "Show chats").click();
      await button(page, "Sign out").click();
      await shows(page, "Sign in to Oda");
      await audit(page);
    },
    options,
  );
}

scenario(
  "a plan is asked for and approved by keyboard alone",
  async (world) => {
    const page = await world.tab();
    await page.keyboard.type("/plan Add a changelog\n");
    const approve = button(page, "Approve");
    await approve.waitFor();
    await page.keyboard.press("Shift+Tab");
    assert.equal(await page.locator(":focus").innerText(), "Approve");
    await page.keyboard.press("Space");
    await goes(approve);
    await page.keyboard.type("/plan off\n");
    await shows(page, /Plan mode is already inactive\.|Leaving plan mode/);
  },
  { demo: true },
);
