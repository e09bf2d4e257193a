// What the tests do on a page, in a person's terms.

/** @import { Locator, Page } from "playwright-core" */

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { launch, World } from "./world.js";

const browser = await launch();
after(() => browser.close());

/**
 * A test with a server of its own. It also fails on any error in the page.
 * @param {string} name
 * @param {(world: World) => Promise<void>} run
 * @param {Parameters<typeof World.start>[1]} [options]
 */
export function scenario(name, run, options) {
  test(name, async () => {
    const world = await World.start(browser, options);
    try {
      await run(world);
    } finally {
      await world.stop();
      assert.deepEqual(world.faults, []);
    }
  });
}

/** @param {Page} page */
export const box = (page) => page.getByRole("textbox", { name: "Message", exact: true });

/** @param {Page} page */
export const conversation = (page) => page.getByRole("region", { name: "Conversation" });

/** @type {(scope: Page | Locator, name: string) => Locator} */
export const button = (scope, name) => scope.getByRole("button", { name, exact: true });

/** @type {(page: Page, name: string) => Locator} */
export const card = (page, name) => page.getByRole("group", { name, exact: true });

/** @type {(page: Page, text: string) => Promise<void>} */
export async function say(page, text) {
  await box(page).fill(text);
  await box(page).press("Enter");
}

/** @type {(scope: Page | Locator, text: string | RegExp) => Promise<void>} */
export const shows = (scope, text) =>
  scope.getByText(text).filter({ visible: true }).first().waitFor();

/** @param {Locator} locator */
export const goes = (locator) => locator.waitFor({ state: "detached" });

/**
 * Waits until `read` gives what is expected.
 * @param {() => unknown} read
 * @param {unknown} expected
 */
export async function becomes(read, expected) {
  for (const deadline = Date.now() + 30_000; ; await sleep(50)) {
    try {
      return assert.deepEqual(await read(), expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/**
 * @param {World} world
 * @param {string} chat
 * @param {string} type
 * @returns {Promise<any[]>}
 */
export async function logged(world, chat, type) {
  const { events } = await world.api(`chats/${chat}/events`);
  return events.filter((/** @type {{ type: string }} */ event) => event.type === type);
}
