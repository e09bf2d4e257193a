// Retakes docs/review.png.

import { join } from "node:path";
import { showcase } from "../test/support/showcase.js";
import { launch, World } from "../test/support/world.js";

const browser = await launch();
const world = await World.start(browser, {
  viewport: { width: 1440, height: 900 },
});
try {
  const page = await world.tab((await showcase(world)).review);
  await page.getByRole("button", { name: "Open in side panel" }).click();
  await page.getByRole("link", { name: "Running" }).waitFor();
  await page.mouse.move(0, 0);
  await page.screenshot({ path: join(import.meta.dirname, "../../../docs/review.png") });
} finally {
  await world.stop();
  await browser.close();
}
