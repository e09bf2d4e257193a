import assert from "node:assert/strict";
import { paused, presents } from "./support/model.js";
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
import { PLAIN_HOST, TOKEN } from "./support/world.js";

scenario("a decision in one tab closes the card in the others", async (world) => {
  world.model.script("main", presents("# Ship it"), { text: "Shipping." });
  const chat = await world.chat("/plan Ship");
  const [first, second, inbox] = [await world.tab(chat), await world.tab(chat), await world.tab()];
  await inbox.getByRole("link", { name: "Inbox 1" }).click();
  for (const page of [second, inbox]) await card(page, "Plan review").waitFor();

  await card(second, "Plan review").getByRole("textbox").fill("Too late");
  await second.reload();
  await becomes(() => card(second, "Plan review").getByRole("textbox").inputValue(), "Too late");

  await button(first, "Approve").click();
  for (const page of [first, second, inbox]) await goes(card(page, "Plan review"));
  await shows(second, "Shipping.");
  await becomes(() => box(second).inputValue(), "Too late");
  await becomes(() => second.getByRole("switch").isChecked(), false);

  await button(first, "Delete this chat").click();
  await button(first, "Delete").click();
  await shows(second, "This chat was deleted.");
  await shows(inbox, "No chats yet.");
});

scenario("a review outlives a crash, and a decision made meanwhile arrives once", async (world) => {
  world.model.script(
    "main",
    { text: "Here it is.", ...presents("# Ship it") },
    presents("# Better"),
  );
  const chat = await world.chat("/plan Ship");
  const page = await world.tab(chat);
  const review = card(page, "Plan review");
  await review.getByRole("textbox").fill("Add tests");

  await world.kill();
  await shows(page, "The server cannot be reached.");
  await button(review, "Keep planning").click();
  await world.serve();
  await shows(review, "Better");
  await goes(page.getByText("The server cannot be reached."));
  assert.equal((await logged(world, chat, "request_closed")).length, 1);

  const before = await conversation(page).innerText();
  assert.equal(before.match(/Here it is|their feedback: Add tests/g)?.length, 2);
  await page.reload();
  await becomes(() => conversation(page).innerText(), before);
});

scenario(
  "a reply cut off by a crash is replaced, and a waiting /plan task comes back",
  async (world) => {
    const page = await world.tab(await world.chat("Work"));
    world.model.script("main", paused("First try", ""));
    await shows(page, "First try");
    await say(page, "/plan Then this");
    await shows(page, "Joins at the next step");

    await world.kill();
    world.model.script("main", { text: "Second try" });
    await world.serve();
    await shows(page, "Second try");
    await becomes(() => box(page).inputValue(), "/plan Then this");
    assert.doesNotMatch(await conversation(page).innerText(), /First try/);
    await goes(page.getByText("On from the next step"));
  },
);

scenario(
  "a task written while the server is down never overtakes the plan switch",
  async (world) => {
    const chat = await world.chat();
    const page = await world.tab(chat);
    await world.kill();
    await page.getByRole("switch").click();
    await say(page, "The task");
    await world.serve();
    await shows(conversation(page), "Working");
    const { events } = await world.api(`chats/${chat}/events`);
    const types = events.map((/** @type {{ type: string }} */ event) => event.type);
    assert.deepEqual(
      types.filter((/** @type {string} */ type) => /^(mode_changed|message)$/.test(type)),
      ["mode_changed", "message"],
    );
  },
);

scenario("a message whose answer was lost is stored once, across a reload", async (world) => {
  const chat = await world.chat();
  const page = await world.tab(chat);
  // The route stays, since taking it away while the page loads can leave a request hanging.
  let losesAnswers = true;
  await page.route("**/messages", async (route) => {
    if (!losesAnswers) return route.continue();
    await route
      .fetch()
      .then(() => route.abort())
      .catch(() => {});
  });
  await say(page, "Only once");
  await shows(page, "Sending…");
  await becomes(async () => (await logged(world, chat, "message")).length, 1);
  await box(page).fill("Still typing");
  await page.reload();
  losesAnswers = false;
  await becomes(() => conversation(page).getByText("Only once").count(), 1);
  assert.equal(await box(page).inputValue(), "Still typing");
  assert.equal((await logged(world, chat, "message")).length, 1);
});

scenario(
  "ten visible tabs on different chats all keep working",
  async (world) => {
    const pages = [];
    for (let count = 0; count < 10; count += 1) pages.push(await world.tab(await world.chat()));
    for (const [at, page] of pages.entries()) {
      const reply = paused(`Streamed ${at}`, " whole.");
      world.model.script("main", reply);
      await say(page, `Hello ${at}`);
      await shows(page, `Streamed ${at}`);
      reply.go();
      await shows(page, `Streamed ${at} whole.`);
    }
    for (const page of pages) {
      const chat = page.url().split("chat=")[1];
      await world.api(`chats/${chat}/messages`, { text: "/plan" });
    }
    for (const page of pages) await shows(page, "Plan mode on.");
  },
  { reducedMotion: "reduce" },
);

scenario("the page streams without TLS or loopback, as on a home network", async (world) => {
  const page = await world.tab(await world.chat(), world.url.replace("127.0.0.1", PLAIN_HOST));
  assert.equal(await page.evaluate(() => isSecureContext), false);
  world.model.script("main", paused("Streaming", ""));
  await say(page, "Hello");
  await shows(page, "Streaming");
});

scenario(
  "the token leaves the address, serves later tabs, and is asked for when refused",
  async (world) => {
    const chat = await world.chat();
    const page = await world.tab(chat);
    assert.equal(page.url(), `${world.url}/#chat=${chat}`);
    const other = await world.context.newPage();
    await other.goto(page.url());
    await box(other).fill("Unsent words");

    await world.kill();
    await world.serve(`${TOKEN}-new`);
    await shows(other, "Sign in to Oda");
    await page.getByLabel("Token").fill("wrong");
    await page.keyboard.press("Enter");
    await shows(page, "The server did not accept that token.");
    await page.getByLabel("Token").fill(`${TOKEN}-new`);
    await page.keyboard.press("Enter");
    await becomes(() => box(other).inputValue(), "Unsent words");

    await button(page, "Sign out").click();
    for (const tab of [page, other]) await shows(tab, "Sign in to Oda");
    assert.equal(await page.evaluate(() => localStorage.length), 0);
  },
);
