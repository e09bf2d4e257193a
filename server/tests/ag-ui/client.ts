// Drives the server with AG-UI's own client, which rejects any stream that breaks the protocol.
// `tests/it/ag_ui.rs` starts this script, and `tests/it/world.rs` says what the model does.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import {
  type BaseEvent,
  HttpAgent,
  type RunAgentParameters,
  type UserMessage,
} from "@ag-ui/client";

// The client only warns of a field or an id that it does not know.
const warnings: unknown[] = [];
console.warn = (...words: unknown[]) => warnings.push(words);

const answers = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

async function ask(wish: "address" | "release" | "restart"): Promise<string> {
  process.stdout.write(`${wish}\n`);
  return `${(await answers.next()).value}/v1/ag-ui`;
}

type Seen = BaseEvent & Record<string, unknown>;
type Options = RunAgentParameters & { watch?: (event: Seen) => unknown };

class Thread {
  agent: HttpAgent;
  events: Seen[] = [];

  constructor(url: string) {
    this.agent = new HttpAgent({ url, headers: { Authorization: "Bearer owner" } });
  }

  async run({ watch, ...parameters }: Options = {}): Promise<void> {
    this.events = [];
    await this.agent.runAgent(parameters, {
      onEvent: ({ event }) => {
        this.events.push(event as Seen);
        watch?.(event as Seen);
      },
    });
  }

  say(content: UserMessage["content"], options?: Options): Promise<void> {
    this.agent.addMessage({ id: randomUUID(), role: "user", content });
    return this.run(options);
  }

  script(steps: unknown[], options?: Options): Promise<void> {
    return this.say(JSON.stringify(steps), options);
  }

  /** Answers each interrupt in turn. Null cancels one. */
  resume(...payloads: (object | null)[]): Promise<void> {
    const resume = this.agent.pendingInterrupts.map(({ id: interruptId }, at) =>
      payloads[at]
        ? { interruptId, status: "resolved" as const, payload: payloads[at] }
        : { interruptId, status: "cancelled" as const },
    );
    return this.run({ resume });
  }

  each(type: string, field: string): unknown[] {
    return this.events.filter((event) => event.type === type).map((event) => event[field]);
  }

  /** The texts of the chat's own messages in a role, without its helpers'. */
  texts(role: string): unknown[] {
    const own = this.agent.messages.filter((m) => m.role === role && !m.subagentRunId);
    return own.map((message) => message.content).filter(Boolean);
  }

  get answer(): unknown {
    return this.texts("assistant").at(-1);
  }

  get outcome(): unknown {
    return this.each("RUN_FINISHED", "outcome")[0];
  }
}

const plan = [["exit_plan_mode", { plan: "# Refund it" }]];
const delegate = (steps: unknown[], more = {}) => [
  "delegate",
  { task: JSON.stringify(steps), ...more },
];
const paint = { name: "paint", description: "Paints the page.", parameters: { type: "object" } };

const cases: Record<string, (thread: Thread) => Promise<void>> = {
  async "text, reasoning and calls stream, and history is not sent again"(thread) {
    thread.agent.setState({ theme: "dark" });
    await thread.script([[["lookup", { order: 1 }]]]);
    const roles = thread.agent.messages.map((message) => message.role);
    assert.deepEqual(roles, ["user", "reasoning", "assistant", "tool", "reasoning", "assistant"]);
    assert.deepEqual(thread.each("TOOL_CALL_ARGS", "delta"), ['{"order":1}']);
    assert.deepEqual(thread.each("RUN_FINISHED", "usage"), [
      [{ inputTokens: 140, outputTokens: 14, totalTokens: 154 }],
    ]);
    await thread.say("hello");
    assert.deepEqual(thread.texts("assistant"), ["done: secret-result", "echo: hello"]);
    assert.equal(thread.agent.state.theme, "dark");
  },

  async "a review is sent back, and approved after a restart"(thread) {
    await thread.say(`/plan ${JSON.stringify([plan, plan, "carried out"])}`);
    assert.equal(thread.answer, "Plan mode on. Use /plan off to leave.");
    assert.equal(thread.agent.state.mode, "plan");
    const [review] = thread.agent.pendingInterrupts;
    assert.equal(review.metadata?.plan, "# Refund it");
    assert.ok(review.responseSchema?.properties.choice.enum.includes("keep_planning"));
    await thread.resume({ choice: "keep_planning", text: "shorter" });
    assert.match(String(thread.texts("tool")[0]), /their feedback: shorter/);
    thread.agent.url = await ask("restart");
    await thread.resume({ choice: "approve" });
    assert.deepEqual([thread.answer, thread.agent.state.mode], ["carried out", "default"]);
  },

  async "a cancelled review approves nothing"(thread) {
    await thread.say(`/plan ${JSON.stringify([plan, "carried out"])}`);
    await thread.resume(null);
    assert.deepEqual([thread.outcome, thread.agent.state.mode], [{ type: "cancelled" }, "plan"]);
    await thread.say("/plan off");
    assert.deepEqual([thread.answer, thread.agent.state.mode], ["Plan mode off.", "default"]);
  },

  async "a question is answered, and a step's approvals together"(thread) {
    const question = ["ask_user", { question: "Which?", options: ["this"] }];
    const reasons = () => thread.agent.pendingInterrupts.map((interrupt) => interrupt.reason);
    await thread.script([
      [question],
      [
        ["refund", { n: 1 }],
        ["refund", { n: 2 }],
      ],
    ]);
    assert.deepEqual(reasons(), ["input_required"]);
    await thread.resume({ text: "that" });
    assert.deepEqual(reasons(), ["tool_call", "tool_call"]);
    await thread.resume({ choice: "approve" }, null);
    const denied = "The user denied this call, so it was not run.";
    assert.deepEqual(thread.texts("tool").sort(), [denied, "refunded", "that"]);
  },

  async "nested helpers are suspended for an approval and go on"(thread) {
    await thread.script([[delegate([[delegate([[["refund", {}]]])]])]]);
    const [outer, inner] = thread.each("SUBAGENT_STARTED", "subagentRunId");
    assert.deepEqual(thread.each("SUBAGENT_STARTED", "parentSubagentRunId"), [undefined, outer]);
    const [approval] = thread.agent.pendingInterrupts;
    assert.equal(approval.subagentRunId, inner);
    assert.deepEqual(thread.each("SUBAGENT_FINISHED", "outcome"), [
      { type: "suspended", interruptIds: [approval.id] },
      { type: "suspended", interruptIds: [] },
    ]);
    thread.agent.url = await ask("restart");
    await thread.resume({ choice: "approve" });
    assert.deepEqual(thread.each("SUBAGENT_FINISHED", "subagentRunId"), [inner, outer]);
    assert.deepEqual(thread.each("TEXT_MESSAGE_START", "subagentRunId"), [inner, outer, undefined]);
    assert.equal(thread.answer, "done: done: done: refunded");
  },

  async "helpers run side by side, fail, and are given more to do"(thread) {
    const more = (message: string) => [
      "manage_helpers",
      { action: "message", helper: "h1", message },
    ];
    await thread.script([[delegate(["one"]), delegate(["fail"])], [more("two")]]);
    assert.equal(new Set(thread.each("SUBAGENT_STARTED", "subagentRunId")).size, 3);
    assert.deepEqual(thread.each("SUBAGENT_ERROR", "code"), ["failed"]);
    await thread.script([[more("three")], "end"]);
    assert.deepEqual(thread.each("TEXT_MESSAGE_CONTENT", "delta"), ["echo: three", "end"]);
  },

  async "a run lasts until a background helper has reported"(thread) {
    const watch = (event: Seen) => event.delta === "started" && ask("release");
    await thread.script([[delegate([[["hold", {}]]], { background: true })], "started"], { watch });
    assert.match(String(thread.answer), /released/);
    assert.deepEqual(thread.each("SUBAGENT_FINISHED", "outcome"), [{ type: "success" }]);
  },

  async "the client's tools are called through it, and cannot shadow"(thread) {
    await thread.script(
      [
        [
          ["paint", { n: 1 }],
          ["paint", { n: 2 }],
        ],
      ],
      { tools: [paint] },
    );
    const calls = thread.each("TOOL_CALL_START", "toolCallId") as string[];
    assert.deepEqual(thread.outcome, { type: "success", pendingToolCallIds: calls });
    thread.agent.url = await ask("restart");
    thread.agent.addMessages([
      { id: "1", role: "tool", toolCallId: calls[0], content: "painted" },
      { id: "2", role: "tool", toolCallId: calls[1], content: "", error: "no brush" },
    ]);
    await thread.run({ tools: [paint] });
    assert.deepEqual(thread.each("TOOL_CALL_RESULT", "content"), []);
    assert.match(String(thread.answer), /^done: .*no brush/);

    thread.agent.addMessage({ id: "3", role: "user", content: "hello" });
    for (const name of ["refund", "exit_plan_mode", "delegate", "not a name"]) {
      await thread.run({ tools: [{ ...paint, name }] });
      assert.deepEqual(thread.each("RUN_ERROR", "code"), ["invalid"]);
    }
    await thread.run();
    assert.equal(thread.answer, "echo: hello");
  },

  async "a failed try is taken back"(thread) {
    const watch = (event: Seen) => event.delta === "half of a " && ask("release");
    await thread.script([[["lookup", {}]], "stumble"], { watch });
    assert.deepEqual(thread.texts("assistant"), ["stumble"]);
    assert.deepEqual(thread.texts("tool"), ["secret-result"]);
    assert.deepEqual(thread.each("CUSTOM", "name"), ["oda.retrying"]);
  },

  async "a dropped connection stops nothing, and the next run catches up"(thread) {
    const watch = (event: Seen) =>
      event.delta === "slow " && setTimeout(() => thread.agent.abortRun());
    await thread.script([[["lookup", {}]], "slow reply"], { watch });
    assert.equal(thread.answer, "slow ");
    await ask("release");
    await thread.run();
    assert.deepEqual(thread.texts("assistant"), ["slow reply"]);
    assert.deepEqual(thread.texts("tool"), ["secret-result"]);
  },

  async "a switch that waits for the step shows as pending"(thread) {
    await thread.script([[["paint", {}]]], { tools: [paint] });
    const [toolCallId] = thread.each("TOOL_CALL_START", "toolCallId") as string[];
    await thread.say("/plan", { tools: [paint] });
    assert.deepEqual(
      [thread.agent.state.mode, thread.agent.state.pending_mode],
      ["default", "plan"],
    );
    thread.agent.addMessage({ id: "1", role: "tool", toolCallId, content: "painted" });
    await thread.run({ tools: [paint] });
    assert.deepEqual([thread.agent.state.mode, thread.agent.state.pending_mode], ["plan", null]);
    assert.ok(thread.texts("assistant").includes("This session was switched to plan mode."));
  },

  async "a refusal or a failure leaves the thread usable"(thread) {
    await thread.say("/plna fix it");
    assert.deepEqual(thread.each("RUN_ERROR", "code"), ["command_refused"]);
    await thread.script(["fail"]);
    assert.deepEqual(thread.each("RUN_ERROR", "code"), ["failed"]);
    await thread.say("hello");
    assert.deepEqual(thread.texts("assistant"), ["echo: hello"]);
  },

  async "context is sent when it changes, and an unusable part is skipped"(thread) {
    const context = (value: string) => ({ context: [{ description: "Page", value }] });
    await thread.say("/plan off", context("cart"));
    await thread.say("one", context("cart"));
    await thread.say("two", context("cart"));
    await thread.say("three", context("checkout"));
    const note = { type: "data", value: btoa("hi"), mimeType: "text/plain" } as const;
    const text = { type: "text", text: "four" } as const;
    await thread.say([text, { type: "document", source: note, metadata: { filename: "a.txt" } }]);
    await thread.say([text, { type: "image", source: { ...note, mimeType: "image/png" } }]);
    assert.deepEqual(thread.each("CUSTOM", "name"), ["oda.warning"]);
    assert.deepEqual(thread.texts("assistant").slice(1), [
      "echo: one +context.txt",
      "echo: two",
      "echo: three +context.txt",
      "echo: four +a.txt",
      "echo: four",
    ]);
  },
};

let failures = 0;
for (const [name, check] of Object.entries(cases)) {
  const thread = new Thread(await ask("address"));
  try {
    await check(thread);
    assert.deepEqual(warnings.splice(0), []);
    console.error(`ok: ${name}`);
  } catch (error) {
    failures += 1;
    console.error(`FAILED: ${name}`, error, thread.events);
  }
}
process.exit(failures ? 1 : 0);
