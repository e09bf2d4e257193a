// A scripted morning's work that fills every part of the page.

/** @import { World } from "./world.js" */

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { presents } from "./model.js";

/** @param {string} where */
const plan = (where) => `# Rate-limit the public API

Give each API key a token bucket, so that one busy client cannot slow the others down.

## Steps

1. Add \`Bucket\` in \`src/limit.rs\`, ${where}.
2. Check it in the \`authenticate\` layer, before any handler runs.
3. Answer **429** with \`Retry-After\` once a bucket is empty.

## Limits

| Tier | Requests a minute | Burst |
|---|--:|--:|
| Free | 60 | 10 |
| Team | 1,200 | 200 |

## Tests

- A burst passes, and the next request is refused.
- Two servers share one key's budget.

## Risks

If Redis is down, requests pass unchecked and an alert fires.
`;

/**
 * @param {World} world
 * @param {string} chat
 * @param {string} status
 */
export async function reaches(world, chat, status) {
  for (;;) {
    const view = await world.api(`chats/${chat}`);
    if (view.status === status) return view;
    await sleep(20);
  }
}

/** @param {World} world */
export async function showcase(world) {
  const { model } = world;
  mkdirSync(join(world.workspace, "src"));
  writeFileSync(
    join(world.workspace, "src/auth.rs"),
    "pub fn authenticate(key: &str) -> bool {\n    let known = keys();\n    known.contains(key)\n}\n",
  );

  model.script("main", {
    reasoning: "The person wants the cause, and a fix.",
    text: "The export reads **every row** before it writes one. Stream them instead:\n\n```rust\nwhile let Some(row) = rows.next().await {\n    writer.serialize(row?)?;\n}\n```\n\n- [x] Memory stays flat\n- [ ] Add a [back-pressure](https://example.com/) test\n\n> The largest account has 4 million rows.",
  });
  const answered = await world.chat("Why is the CSV export slow?");
  await reaches(world, answered, "idle");

  model.script(
    "main",
    { status: 503, text: "The model is overloaded." },
    {
      text: "Blank keys should never match.",
      calls: [
        [
          "edit_file",
          {
            path: "src/auth.rs",
            old_text: "known.contains(key)",
            new_text: "!key.is_empty() && known.contains(key)",
          },
        ],
      ],
    },
  );
  const approval = await world.chat("Refuse blank API keys");
  await reaches(world, approval, "waiting");

  model.script("main", {
    calls: [
      ["ask_user", { question: "Which release are the notes for?", options: ["2.4", "2.5 beta"] }],
    ],
  });
  const question = await world.chat("Draft the release notes");
  await reaches(world, question, "waiting");

  model.script(
    "researcher",
    { calls: [["search", { pattern: "authenticate" }]] },
    { text: "Every route passes through `authenticate`." },
  );
  model.script(
    "main",
    {
      calls: [
        ["read_file", { path: "src/auth.rs" }],
        ["delegate", { agent: "researcher", task: "Find where requests enter" }],
      ],
    },
    presents(plan("kept in memory")),
    presents(plan("kept in Redis so that all servers share it")),
  );
  const review = await world.chat("/plan Add rate limits to the public API");
  const { requests } = await reaches(world, review, "waiting");
  await world.api(`requests/${requests[0].id}/decision`, {
    text: "We run three servers, so share the counters.",
  });
  await reaches(world, review, "waiting");

  const running = await world.chat("Upgrade the database driver");
  return { answered, approval, question, review, running };
}
