//! Events of a streamed response.

use std::borrow::Cow;

use oda_chat::Usage;

use crate::provider::json::{Loose, loose_structs};
use crate::provider::reply::{Assembler, DecodeError, Decoder, Ending, Fragment, best_match};

loose_structs! {
    /// An event. Only a response that is not streamed has its `output` here.
    struct Event { r#type, output_index, item_id, item, delta, arguments, response, error, output }

    struct Response { id, model, status, output, usage, error, incomplete_details }

    struct Item {
        r#type, id, status, phase, content, summary, encrypted_content, call_id, name, arguments,
    }

    /// The small objects inside items and responses.
    struct Detail {
        text, refusal, reason, input_tokens, output_tokens, input_tokens_details, cached_tokens,
        cache_write_tokens,
    }
}

/// A call with all that events may know it by. Servers differ in which they send.
struct KnownCall {
    index: Option<u64>,
    ids: [String; 2],
    is_done: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum MessageState {
    #[default]
    Closed,
    /// No text has come yet, so the final item must supply it.
    Open,
    /// Its text is coming in deltas.
    Streaming,
}

#[derive(Default)]
pub(crate) struct Reader {
    /// In the same order as the reply's.
    calls: Vec<KnownCall>,
    message: MessageState,
    reasoning_streamed: bool,
    messages: usize,
}

impl Decoder for Reader {
    fn event(&mut self, json: &str, reply: &mut Assembler) -> Result<(), DecodeError> {
        let event: Event = serde_json::from_str(json)?;
        let index = event.output_index.number();
        let kind = event.r#type.tag();
        match kind.strip_prefix("response.").unwrap_or(kind) {
            "" if event.output.raw().is_some() => {
                self.end("", serde_json::from_str(json)?, reply)?;
            }
            kind if kind == "error" || event.error.present().is_some() => {
                return Err(DecodeError::reported(event.error.present().unwrap_or(json)));
            }
            "output_item.added" => self.item(index, event.item, false, reply)?,
            "output_item.done" => self.item(index, event.item, true, reply)?,
            kind @ ("output_text.delta" | "refusal.delta") => {
                self.open_message(&Item::default(), reply);
                if reply.text(event.delta) {
                    self.message = MessageState::Streaming;
                }
                reply.refused |= kind == "refusal.delta";
            }
            "refusal.done" => reply.refused = true,
            "reasoning_summary_part.added" => reply.new_thought(),
            "reasoning_summary_text.delta" | "reasoning_text.delta" | "reasoning.delta" => {
                self.reasoning_streamed |= !reply.reasoning(event.delta).is_empty();
            }
            kind @ ("function_call_arguments.delta" | "function_call_arguments.done") => {
                let known = self.find(index, &[event.item_id.tag()]);
                let Some(at) = known.or(self.calls.len().checked_sub(1)) else { return Ok(()) };
                if kind.ends_with("done") {
                    let whole = reply.arguments(event.arguments);
                    reply.replace_arguments(at, &whole);
                } else {
                    let more = reply.arguments(event.delta);
                    reply.add_to_call(at, &Fragment { arguments: &more, ..Fragment::default() });
                }
            }
            status @ ("completed" | "done" | "incomplete" | "failed" | "cancelled") => {
                self.end(status, event.response.object()?, reply)?;
            }
            _ => {}
        }
        Ok(())
    }
}

impl Reader {
    fn item(
        &mut self,
        index: Option<u64>,
        raw: Loose,
        is_done: bool,
        reply: &mut Assembler,
    ) -> Result<(), DecodeError> {
        let item: Item = raw.object()?;
        reply.refused |= item.holds_refusal()?;
        match item.r#type.tag() {
            "function_call" => self.call(index, &item, is_done, reply),
            "message" if !is_done => {
                self.message = MessageState::Closed;
                self.open_message(&item, reply);
            }
            "message" => {
                self.open_message(&item, reply);
                let lacks_text = self.message == MessageState::Open;
                for part in item.content.items()?.into_iter().filter(|_| lacks_text) {
                    let part: Detail = part.object()?;
                    reply.text(part.text);
                    reply.text(part.refusal);
                }
                self.message = MessageState::Closed;
            }
            "reasoning" if is_done => {
                if !std::mem::take(&mut self.reasoning_streamed) {
                    for part in [item.summary.items()?, item.content.items()?].concat() {
                        reply.new_thought();
                        reply.reasoning(part.object::<Detail>()?.text);
                    }
                }
                // Nothing is stored at the server, so an item that is only an id would be refused.
                if let Some(whole) = item.encrypted_content.present().and(raw.raw()) {
                    reply.opaque(whole.to_owned());
                }
            }
            "reasoning" => reply.count(item.id.tag().len()),
            _ => {}
        }
        reply.is_reasoning = item.r#type.tag() == "reasoning" && !is_done;
        Ok(())
    }

    fn open_message(&mut self, item: &Item, reply: &mut Assembler) {
        if self.message == MessageState::Closed {
            (self.message, self.messages) = (MessageState::Open, self.messages + 1);
            reply.open_text(owned(item.id), owned(item.phase));
            reply.new_paragraph();
        }
    }

    fn call(&mut self, index: Option<u64>, item: &Item, is_done: bool, reply: &mut Assembler) {
        let ids = [item.id.tag(), item.call_id.tag()];
        let unlabelled =
            self.calls.len().checked_sub(1).filter(|_| index.is_none() && ids == ["", ""]);
        let open =
            self.find(index, &ids).or(unlabelled).filter(|at| is_done && !self.calls[*at].is_done);
        let at = open.unwrap_or_else(|| {
            self.calls.push(KnownCall { index, ids: ids.map(str::to_owned), is_done });
            reply.open_call(owned(item.id))
        });
        self.calls[at].is_done = is_done;
        let id = item.call_id.string().unwrap_or_default();
        let name = item.name.string().unwrap_or_default();
        reply.add_to_call(at, &Fragment { id: &id, name: &name, ..Fragment::default() });
        let arguments = reply.arguments(item.arguments);
        reply.replace_arguments(at, &arguments);
        if is_done && item.status.tag() == "incomplete" {
            reply.cut_call(at);
        }
    }

    fn find(&self, index: Option<u64>, ids: &[&str]) -> Option<usize> {
        best_match(&self.calls, |call| {
            let has_id = call.ids.iter().any(|id| !id.is_empty() && ids.contains(&&**id));
            (has_id, index.is_some() && call.index == index)
        })
    }

    fn end(
        &mut self,
        event: &str,
        response: Response,
        reply: &mut Assembler,
    ) -> Result<(), DecodeError> {
        let status = match (event, response.status.tag()) {
            ("done" | "", "") => "completed",
            ("completed", "") | ("incomplete" | "failed" | "cancelled", _) => event,
            (_, status) => status,
        };
        reply.identify(response.id, response.model);
        read_usage(response.usage, reply)?;
        if status == "failed" || response.error.present().is_some() {
            return Err(DecodeError::reported(
                response.error.present().unwrap_or("the response failed"),
            ));
        }
        self.catch_up(response.output, reply)?;
        let reason = response.incomplete_details.object::<Detail>()?.reason.string();
        reply.stop(reason.as_deref().and_then(Ending::of).or_else(|| Ending::of(status)));
        reply.end();
        Ok(())
    }

    /// Takes from the final response whatever the events before it did not bring.
    fn catch_up(&mut self, output: Loose, reply: &mut Assembler) -> Result<(), DecodeError> {
        let nothing_streamed = reply.is_empty();
        let (mut calls, mut messages) = (0, 0);
        let streamed_messages = self.messages - usize::from(self.message == MessageState::Open);
        if self.message == MessageState::Streaming {
            self.message = MessageState::Closed;
        }
        for raw in output.items()? {
            let item: Item = raw.object()?;
            reply.refused |= item.holds_refusal()?;
            let is_new = match item.r#type.tag() {
                "function_call" => {
                    calls += 1;
                    self.calls.get(calls - 1).is_none_or(|call| !call.is_done)
                }
                "message" => {
                    messages += 1;
                    messages > streamed_messages
                }
                _ => nothing_streamed,
            };
            if is_new {
                let index = self.calls.get(calls.wrapping_sub(1)).and_then(|call| call.index);
                self.item(index, raw, true, reply)?;
                reply.check_size()?;
            }
        }
        Ok(())
    }
}

impl Item<'_> {
    fn holds_refusal(&self) -> Result<bool, DecodeError> {
        for part in self.content.items()? {
            if part.object::<Detail>()?.refusal.present().is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn read_usage(counts: Loose, reply: &mut Assembler) -> Result<(), DecodeError> {
    let counts: Detail = counts.object()?;
    let details: Detail = counts.input_tokens_details.object()?;
    let count = |tokens: Loose| tokens.number().unwrap_or(0);
    let mut usage = Usage::new(count(counts.input_tokens), count(counts.output_tokens));
    usage.cached_tokens = count(details.cached_tokens);
    reply.set_usage(usage, count(details.cache_write_tokens));
    Ok(())
}

fn owned(text: Loose) -> Option<String> {
    text.string().map(Cow::into_owned)
}
