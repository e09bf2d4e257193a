import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { paused } from "./support/model.js";
import { becomes, button, card, conversation, goes, scenario, shows } from "./support/steps.js";

scenario("a nested helper's approval shows who asks and the diff", async (world) => {
  const { model } = world;
  model.script("main", { calls: [["delegate", { agent: "researcher", task: "Look into it" }]] });
  model.script("researcher", { calls: [["delegate", { task: "Write it down" }]] });
  model.script("editor", { calls: [["write_file", { path: "notes.md", content: "A finding\n" }]] });
  const page = await world.tab(await world.chat("Go"));
  const approval = card(page, "Approval");
  await shows(approval, "The helper researcher › editor asks to run write_file.");
  await shows(approval, "+A finding");

  await page.getByRole("button", { name: "Helpers" }).click();
  const panel = page.getByRole("complementary");
  await panel.getByRole("button", { name: /editor.*Waiting Write it down/ }).click();
  await button(approval, "Approve").click();
  const report = paused("It is written", " down.");
  model.script("editor", report);
  await shows(panel, "It is written");
  assert.equal(readFileSync(join(world.workspace, "notes.md"), "utf8"), "A finding\n");
  report.go();
  await button(panel, "All helpers").click();
  await panel.getByRole("button", { name: /editor.*Done/ }).waitFor();

  await panel.getByRole("button", { name: /researcher.*Running/ }).click();
  await button(panel, "Stop helper").click();
  await shows(conversation(page), "Cancelled");
});

scenario("a command is shown exactly, and a denial carries its reason", async (world) => {
  world.model.script("main", { calls: [["shell", { command: "touch made \u202e# txt" }]] });
  const page = await world.tab(await world.chat("Go"));
  const approval = card(page, "Approval");
  await shows(approval, "touch made ‹U+202E›# txt");
  await approval.getByRole("textbox").fill("Not now");
  await button(approval, "Deny").click();
  await conversation(page).getByText("Denied").click();
  await shows(page, "Their reason: Not now");
  assert(!existsSync(join(world.workspace, "made")));
});

scenario("Always allow covers the next call too", async (world) => {
  /** @type {(path: string) => import("./support/model.js").Step} */
  const writes = (path) => ({ calls: [["write_file", { path, content: "x" }]] });
  world.model.script("main", writes("a"), writes("b"), { text: "Both written." });
  const page = await world.tab(await world.chat("Go"));
  await button(page, "Always allow").click();
  await shows(page, "Both written.");
  assert(existsSync(join(world.workspace, "b")));
});

scenario(
  "the inbox gathers questions from several chats and takes their answers",
  async (world) => {
    const page = await world.tab();
    world.model.script("main", {
      calls: [["ask_user", { question: "Which colour?", options: ["Red", "Blue"] }]],
    });
    await world.chat("Paint");
    await page.getByRole("link", { name: "Paint Waiting" }).waitFor();
    world.model.script("main", { calls: [["ask_user", { question: "Which name?" }]] });
    await world.chat("Christen");
    await page.getByRole("link", { name: "Inbox 2" }).click();
    assert.match(await page.title(), /^\(2\)/);

    await button(page, "Blue").click();
    await goes(page.getByText("Which colour?"));
    await page.getByLabel("Your answer").fill("Oda");
    await button(page, "Answer").click();
    await shows(page, "Nothing is waiting for you.");
    await becomes(
      () =>
        world.model.requests
          .slice(2)
          .map(({ messages }) => messages.at(-1)?.content)
          .sort(),
      ["Blue", "Oda"],
    );
  },
);
