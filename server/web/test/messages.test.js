import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { paused } from "./support/model.js";
import { reaches } from "./support/showcase.js";
import {
  becomes,
  box,
  button,
  conversation,
  goes,
  logged,
  say,
  scenario,
  shows,
} from "./support/steps.js";

const NOTES = { name: "notes.txt", mimeType: "text/plain", buffer: Buffer.from("Zażółć\r\n") };

scenario("the command menu describes commands and completes them by keyboard", async (world) => {
  const page = await world.tab(await world.chat());
  await box(page).fill("/");
  await page
    .getByRole("option", { name: "/plan [off|message] Enter or leave plan mode", selected: true })
    .waitFor();
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Tab");
  assert.equal(await box(page).inputValue(), "/access ");
  await say(page, "/pl");
  assert.equal(await box(page).inputValue(), "/plan ");
  await say(page, "/plan");
  await shows(page, "Plan mode on. Use /plan off to leave.");
});

scenario("a chat says when it waits for the model's rate limit", async (world) => {
  const page = await world.tab(await world.chat());
  world.model.script("main", { status: 429, headers: { "Retry-After": "4" } });
  await say(page, "Hello.");
  await shows(page, "Waiting for the model's rate limit");
  world.model.script("main", { text: "At last." });
  await shows(page, "At last.");
});

scenario("a refused message keeps its text and attachments", async (world) => {
  const page = await world.tab(await world.chat("/plan"));
  await page.locator("input[type=file]").setInputFiles(NOTES);
  await say(page, "/plan off");
  await shows(page.getByRole("alert"), "Attachments cannot accompany /plan off.");
  assert.equal(await box(page).inputValue(), "/plan off");
  await button(page, "Remove notes.txt").click();
  await page.keyboard.press("Enter");
  await shows(page, "Plan mode off.");
});

scenario(
  "files are attached by picker, paste and drop, and download as they were",
  async (world) => {
    const chat = await world.chat();
    const page = await world.tab(chat);
    const chooser = page.waitForEvent("filechooser");
    await button(page, "Attach files").click();
    await (await chooser).setFiles(NOTES);
    await box(page).evaluate(async (element) => {
      const canvas = new OffscreenCanvas(8, 8);
      canvas.getContext("2d");
      const [clipboardData, dataTransfer] = [new DataTransfer(), new DataTransfer()];
      clipboardData.items.add(
        new File([await canvas.convertToBlob()], "shot.png", { type: "image/png" }),
      );
      dataTransfer.items.add(new File(["let a = 1;"], "main.ts", { type: "video/mp2t" }));
      element.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
      element.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    });
    await say(page, "Look");

    const download = page.waitForEvent("download");
    await conversation(page).getByRole("button", { name: "notes.txt" }).click();
    assert.deepEqual(readFileSync(await (await download).path()), NOTES.buffer);
    await becomes(
      () =>
        conversation(page)
          .locator("oda-picture img")
          .evaluate((/** @type {HTMLImageElement} */ image) => image.naturalWidth),
      8,
    );
    const [{ attachments }] = await logged(world, chat, "message");
    const types = attachments.map((/** @type {{ media_type: string }} */ file) => file.media_type);
    assert.deepEqual(types, ["text/plain", "image/png", "text/plain"]);
  },
);

scenario("a busy chat takes steering and queued messages, and Stop returns them", async (world) => {
  const chat = await world.chat("Work");
  const page = await world.tab(chat);
  await page.getByRole("link", { name: "Work Running" }).waitFor();
  await page.locator("input[type=file]").setInputFiles(NOTES);
  await say(page, "Go left");
  await shows(page, "Joins at the next step");
  await page.getByLabel("When the message is read").selectOption("Queue");
  await say(page, "Afterwards");
  await shows(page, "Queued for after this turn");

  await button(page, "Stop").click();
  await shows(page, "Stopped");
  await becomes(() => box(page).inputValue(), "Go left");
  await button(page, "Remove notes.txt").waitFor();
  await button(page, "Edit and resend").last().click();
  await becomes(() => box(page).inputValue(), "Afterwards\n\nGo left");
});

scenario(
  "a reply streams as Markdown, with its reasoning folded and its usage after it",
  async (world) => {
    const page = await world.tab(await world.chat("Explain"));
    const reply = paused(
      "Title\n===\n\n1. one\n\n2. two\n\n```\na\n\nb\n```\n\n| a |\n|---|\n| b |\n\nAll **done** &amp; dusted.",
      "",
    );
    world.model.script("main", { reasoning: "Private thoughts", ...reply });
    await shows(page, "All done & dusted.");
    const prose = conversation(page).locator(".prose");
    const streamed = await prose.ariaSnapshot();
    reply.go();
    await shows(page, /tokens in · 120 out/);
    assert.equal(await prose.ariaSnapshot(), streamed);
    await prose.getByRole("heading", { name: "Title" }).waitFor();
    assert.deepEqual(await conversation(page).locator("ol > li").allInnerTexts(), ["one", "two"]);
    assert.equal(await page.getByText("Private thoughts").count(), 0);
    await page.getByText("Reasoning").click();
    await shows(page, "Private thoughts");
  },
);

scenario("a retry voids what was streamed, and a failure is shown", async (world) => {
  const page = await world.tab(await world.chat("Work"));
  const broken = paused("Half a thought", "");
  world.model.script("main", { ...broken, breaks: true });
  await shows(page, "Half a thought");
  broken.go();
  await shows(page, "Trying again in");
  await goes(page.getByText("Half a thought"));
  world.model.script("main", { status: 400, text: "No such model" });
  await shows(conversation(page), "No such model");
});

scenario("the access mode changes, and goes back when refused", async (world) => {
  const page = await world.tab(await world.chat());
  const access = page.getByLabel("Access mode");
  await access.selectOption("Read only");
  await shows(page, "The access mode is now read_only.");
  await access.selectOption("Full access");
  await shows(page.getByRole("alert"), "The agent main allows access up to ask.");
  await becomes(() => access.inputValue(), "read_only");
});

scenario("a chat forks from the end of an earlier turn", async (world) => {
  world.model.script("main", { text: "First answer" }, { text: "Second answer" });
  const page = await world.tab(await world.chat("One"));
  await shows(page, "First answer");
  await say(page, "Two");
  await becomes(() => button(page, "Fork from here").count(), 2);
  await button(page, "Fork from here").first().click();
  await shows(page, "Forked from another chat.");
  assert.deepEqual((await conversation(page).innerText()).match(/\w+ answer/g), ["First answer"]);
});

scenario(
  "the start page opens a chat with the chosen agent",
  async (world) => {
    const page = await world.tab();
    await page.getByRole("radio", { name: "writer" }).check();
    world.model.script("editor", { text: "The writer answers." });
    await say(page, "Hello");
    await shows(page, "The writer answers.");
  },
  { moreTeam: '[agents.writer]\nmodel = "editor"\npublic = true\n' },
);

scenario("a long chat opens at its end and scrolls back to its start", async (world) => {
  const chat = await world.chat();
  for (let turn = 0; turn < 60; turn += 1) {
    world.model.script("main", { text: `Answer ${turn}.` });
    await world.api(`chats/${chat}/messages`, { text: `Question ${turn}.` });
    await reaches(world, chat, "idle");
  }
  const page = await world.tab(chat);
  await becomes(
    async () => ((await page.getByText("Answer 59.").boundingBox())?.y ?? 720) < 720,
    true,
  );
  assert.equal(await page.getByText("Answer 0.").count(), 0);
  await conversation(page).hover();
  await becomes(async () => {
    await page.mouse.wheel(0, -5000);
    return page.getByText(/^Answer \d+\.$/).count();
  }, 60);
  await button(page, "Latest").click();
  await goes(button(page, "Latest"));
});
