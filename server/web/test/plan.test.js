import assert from "node:assert/strict";
import { presents } from "./support/model.js";
import {
  becomes,
  box,
  button,
  card,
  conversation,
  goes,
  logged,
  say,
  scenario,
  shows,
} from "./support/steps.js";

const PLAN = `# Ship it\n\n## Build\n\n${"A line.\n\n".repeat(60)}## Release\n\nTag it.`;
const APPROVED =
  "Plan approved — plan mode exited; carry out the plan starting with your next step.";

scenario(
  "a plan is presented, sent back, approved and reopened",
  async (world) => {
    const page = await world.tab();
    await button(page, "New chat").click();
    const mode = page.getByRole("switch", { name: "Plan mode" });
    await mode.waitFor();
    await say(page, "/plan Add a changelog");
    await shows(page, "Plan mode on. Use /plan off to leave.");

    const review = card(page, "Plan review");
    await shows(review, "Approve this plan and leave plan mode?");
    assert(await mode.isChecked());
    await review.getByRole("textbox").fill("Date each entry");
    await shows(review, "Feedback sends the plan back. Clear it to approve.");
    assert(await button(review, "Approve").isDisabled());
    await button(review, "Keep planning").click();
    await shows(page, "The user chose to keep planning; their feedback: Date each entry");
    await shows(review, "Follow your feedback: Date each entry");

    await button(review, "Approve").click();
    await shows(page, APPROVED);
    await shows(page, "The plan is approved, so I am carrying it out.");
    await goes(review);
    await becomes(() => mode.isChecked(), false);

    await conversation(page).getByRole("button", { name: "Sent back" }).click();
    const panel = page.getByRole("complementary", { name: "Plan 1 of 2" });
    await shows(panel, "Feedback: Date each entry");
    assert.doesNotMatch(await panel.innerText(), /Follow your feedback/);
    await panel.getByRole("combobox").selectOption("Plan 2 · Approved");
    await shows(page.getByRole("complementary"), "Follow your feedback");
  },
  { demo: true },
);

scenario("no stray Enter or second click approves", async (world) => {
  const chat = await world.chat("/plan Ship");
  const page = await world.tab(chat);
  await box(page).focus();
  world.model.script("main", presents(PLAN), presents("# Second"));
  const review = card(page, "Plan review");
  await review.waitFor();
  await page.keyboard.press("Enter");
  await review.getByRole("textbox").press("Enter");
  await review.getByRole("textbox").press("Control+Enter");
  await button(review, "Keep planning").press("Enter");
  await shows(review, "Second");
  await page.keyboard.press("Enter");
  await button(review, "Approve").dispatchEvent("click", { detail: 2 });

  await button(review, "Close the review").click();
  await shows(page, "nothing was approved");
  const decisions = (await logged(world, chat, "request_closed")).map(({ decision }) => decision);
  assert.deepEqual(decisions, [{ choice: "keep_planning" }, { choice: "close" }]);
});

scenario(
  "closing a review stays in plan mode and moves the feedback to the message box",
  async (world) => {
    world.model.script("main", presents(PLAN));
    const page = await world.tab(await world.chat("/plan Ship"));
    await card(page, "Plan review").getByRole("textbox").fill("First, a question");
    await button(page, "Close the review").click();
    await becomes(() => box(page).inputValue(), "First, a question");
    await shows(page, "Not decided");
    assert(await page.getByRole("switch").isChecked());
  },
);

scenario("the outline leads to a heading, and Escape returns to the card", async (world) => {
  world.model.script("main", presents(PLAN));
  const page = await world.tab(await world.chat("/plan Ship"));
  await button(page, "Open in side panel").press("Enter");
  const outline = page.getByRole("navigation", { name: "Outline" });
  assert.deepEqual(await outline.getByRole("button").allInnerTexts(), [
    "Ship it",
    "Build",
    "Release",
  ]);
  await button(outline, "Release").press("Enter");
  const place = await page
    .getByRole("complementary")
    .getByRole("heading", { name: "Release" })
    .boundingBox();
  assert(place && place.y < 720);
  await page.keyboard.press("Escape");
  await goes(outline);
  assert.equal(await page.locator(":focus").innerText(), "Open in side panel");
});

scenario("a switch during a step shows as pending until the step ends", async (world) => {
  const page = await world.tab(await world.chat("Work"));
  const mode = page.getByRole("switch");
  await mode.click();
  await shows(page, "Entering plan mode (applies from the next step). Use /plan off to leave.");
  await shows(page, "On from the next step");
  assert(!(await mode.isChecked()));
  await mode.click();
  await shows(page, "Plan mode entry cancelled.");
  await goes(page.getByText("On from the next step"));

  await mode.click();
  await shows(page, "On from the next step");
  world.model.script("main", { text: "Done." });
  await shows(page, "This session was switched to plan mode.");
  await becomes(() => mode.isChecked(), true);
  await goes(page.getByText("On from the next step"));
});
