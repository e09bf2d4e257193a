// The JSON of the HTTP API, as far as the page reads it.

export type Mode = "default" | "plan";
export type Status = "idle" | "running" | "waiting";
export type Access = "read_only" | "ask" | "workspace" | "full";
export type Delivery = "steer" | "queue" | "interrupt";
export type HelperStatus = "running" | "done" | "failed" | "stopped";
export type Outcome = "completed" | "cancelled" | "review_closed" | "limit" | "failed";

export interface Usage {
  input_tokens: number;
  cached_tokens?: number;
  output_tokens: number;
  cost_micros?: number;
}

export interface Attachment {
  name: string;
  media_type: string;
  bytes: number;
  digest: string;
}

interface Asked {
  id: string;
  chat: string;
  decider: string;
  helper_path?: string[];
  expires_at_ms?: number;
}

export interface Review extends Asked {
  kind: "review";
  title: string;
  question: string;
  plan: string;
}

export interface Approval extends Asked {
  kind: "approval";
  tool: string;
  arguments: Record<string, unknown>;
  diff?: string;
  warning?: string;
}

export interface Question extends Asked {
  kind: "question";
  question: string;
  options?: string[];
}

export type Request = Review | Approval | Question;

export interface Decision {
  choice?: "approve" | "keep_planning" | "close" | "always" | "deny";
  text?: string;
}

export interface ChatSummary {
  id: string;
  agent: string;
  title: string;
  status: Status;
  mode: Mode;
  pending_mode: Mode | null;
  requests: Request[];
  workspace: string | null;
  updated_at_ms: number;
}

export interface Helper {
  id: string;
  agent: string;
  title: string;
  status: HelperStatus;
  usage: Usage;
}

export interface ChatView extends ChatSummary {
  seq: number;
  access: Access;
  model: string | null;
  helpers: Helper[];
  usage: Usage;
  last_turn: { outcome: Outcome } | null;
}

export interface Command {
  name: string;
  description: string;
  hint: string;
}

export interface Agent {
  name: string;
  description: string;
}

export interface Message {
  from: "person" | "caller" | "helper" | "host" | "runtime";
  helper?: string;
  text: string;
  whole?: string;
  attachments?: Attachment[];
  waiting?: Delivery;
  planned?: boolean;
}

export interface ToolCall {
  id: number;
  name: string;
  arguments: string;
}

export interface Reply {
  text: string;
  reasoning?: string;
  calls?: ToolCall[];
  stop?: "finished" | "length" | "refusal" | "stopped" | { other: string };
  usage?: Usage;
}

export interface ToolResult {
  call: number;
  outcome: "done" | "failed" | "denied" | "cancelled" | "unknown";
  text: string;
  attachments?: Attachment[];
  whole?: string;
}

export type Event = { seq: number; at_ms: number } & (
  | ({ type: "message" } & Message)
  | ({ type: "reply" } & Reply)
  | ({ type: "call_finished" } & ToolResult)
  | { type: "message_joined"; message: number }
  | { type: "message_returned"; message: number; text: string; attachments?: Attachment[] }
  | { type: "command"; text: string; reply: string }
  | { type: "notice"; text: string }
  | { type: "usage_counted"; usage: Usage }
  | { type: "retrying"; error: string; delay_ms: number }
  | { type: "call_started" | "call_deferred"; call: number }
  | { type: "request_opened"; request: Request }
  | { type: "request_closed"; request: string; decision?: Decision }
  | { type: "helper_started"; helper: string; call: number; agent: string }
  | { type: "helper_ended"; helper: string; spent: { usage?: Usage } }
  | { type: "compacted"; summary: string; usage: Usage }
  | { type: "turn_ended"; outcome: Outcome; error?: string }
  | { type: "turn_started" | "forked" | "history_copied" }
);

export type Wait = "rate_limit" | "busy";

/** What a stream carries beside events. None of it is stored. */
export type Live =
  | { type: "text_delta" | "reasoning_delta"; text: string }
  | { type: "model_wait"; reason: Wait | null }
  | { type: "withdrawn" | "standing" | "deleted" };
