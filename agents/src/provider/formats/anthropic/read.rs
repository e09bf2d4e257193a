//! Events of a streamed message.

use serde_json::json;
use serde_json::value::to_raw_value;

use crate::provider::json::{Loose, loose_structs};
use crate::provider::reply::{Assembler, DecodeError, Decoder, Ending, Fragment};

loose_structs! {
    /// An event, or the message that one holds.
    struct Event {
        r#type, id, model, index, message, content, content_block, delta, stop_reason, usage, error,
    }

    /// A content block, or a delta to a block or to the message.
    struct Content { r#type, text, thinking, signature, id, name, input, partial_json, stop_reason }

    struct Counts {
        input_tokens, cache_creation_input_tokens, cache_read_input_tokens, output_tokens,
    }
}

#[derive(Default)]
pub(crate) struct Reader {
    /// The index of each `tool_use` block, with its place among the reply's calls.
    calls: Vec<(Option<u64>, usize)>,
    /// The open block is of a kind that is skipped, with its deltas.
    skipping: bool,
    thinking: String,
    signature: String,
    uncached_tokens: u64,
    cache_written_tokens: u64,
}

impl Decoder for Reader {
    fn event(&mut self, json: &str, reply: &mut Assembler) -> Result<(), DecodeError> {
        let event: Event = serde_json::from_str(json)?;
        let index = event.index.number();
        match event.r#type.tag() {
            kind if kind == "error" || event.error.present().is_some() => {
                return Err(DecodeError::reported(json));
            }
            "message_start" if !reply.is_empty() => {
                return Err(DecodeError::reported("a second reply began inside the first"));
            }
            "message_start" => self.message(event.message.object()?, reply)?,
            "content_block_start" => self.open(index, event.content_block, reply)?,
            "content_block_delta" => self.delta(index, &event.delta.object()?, reply),
            "content_block_stop" => self.close(reply)?,
            "message_delta" => {
                self.close(reply)?;
                self.usage(event.usage, reply)?;
                reply.stop(Ending::of(event.delta.object::<Content>()?.stop_reason.tag()));
            }
            "message_stop" => {
                self.close(reply)?;
                reply.end();
            }
            "message" => {
                self.message(event, reply)?;
                reply.end();
            }
            _ => {}
        }
        Ok(())
    }
}

impl Reader {
    fn message(&mut self, message: Event, reply: &mut Assembler) -> Result<(), DecodeError> {
        reply.identify(message.id, message.model);
        for block in message.content.items()? {
            self.open(None, block, reply)?;
        }
        self.close(reply)?;
        self.usage(message.usage, reply)?;
        reply.stop(Ending::of(message.stop_reason.tag()));
        Ok(())
    }

    fn open(
        &mut self,
        index: Option<u64>,
        raw: Loose,
        reply: &mut Assembler,
    ) -> Result<(), DecodeError> {
        self.close(reply)?;
        let block: Content = raw.object()?;
        reply.is_reasoning = matches!(block.r#type.tag(), "thinking" | "redacted_thinking");
        match block.r#type.tag() {
            "text" => {
                reply.open_text(None, None);
                reply.text(block.text);
            }
            "thinking" => {
                reply.new_thought();
                self.think(&block, reply);
            }
            "redacted_thinking" => {
                if let Some(whole) = raw.raw() {
                    reply.opaque(whole.to_owned());
                }
            }
            "tool_use" => {
                let at = reply.open_call(None);
                self.calls.push((index, at));
                // A streamed block opens with `{}`, whatever its input will be.
                let whole = block.input.present().map(|_| reply.arguments(block.input));
                let fragment = Fragment {
                    id: &block.id.string().unwrap_or_default(),
                    name: &block.name.string().unwrap_or_default(),
                    arguments: &whole.unwrap_or_default(),
                    ..Fragment::default()
                };
                reply.add_to_call(at, &fragment);
            }
            _ => self.skipping = true,
        }
        Ok(())
    }

    fn delta(&mut self, index: Option<u64>, delta: &Content, reply: &mut Assembler) {
        let known = ["text_delta", "thinking_delta", "signature_delta", "input_json_delta", ""];
        if self.skipping || !known.contains(&delta.r#type.tag()) {
            return;
        }
        self.think(delta, reply);
        reply.text(delta.text);
        let call = self.calls.iter().rfind(|(at, _)| *at == index).or(self.calls.last());
        if let Some(&(_, at)) = call {
            let arguments = reply.arguments(delta.partial_json);
            reply.add_to_call(at, &Fragment { arguments: &arguments, ..Fragment::default() });
        }
    }

    fn think(&mut self, content: &Content, reply: &mut Assembler) {
        self.thinking += &reply.reasoning(content.thinking);
        let signature = content.signature.string().unwrap_or_default();
        reply.count(signature.len());
        self.signature += &signature;
    }

    /// Thinking that was cut off has no signature, and cannot go back.
    fn close(&mut self, reply: &mut Assembler) -> Result<(), DecodeError> {
        (self.skipping, reply.is_reasoning) = (false, false);
        let thinking = std::mem::take(&mut self.thinking);
        let signature = std::mem::take(&mut self.signature);
        if !signature.is_empty() {
            let block = json!({ "type": "thinking", "thinking": thinking, "signature": signature });
            reply.opaque(to_raw_value(&block)?);
        }
        Ok(())
    }

    /// Counts are cumulative, and `input_tokens` leaves out those that touched the cache.
    fn usage(&mut self, usage: Loose, reply: &mut Assembler) -> Result<(), DecodeError> {
        let counts: Counts = usage.object()?;
        let mut usage = reply.usage();
        for (total, count) in [
            (&mut self.uncached_tokens, counts.input_tokens),
            (&mut self.cache_written_tokens, counts.cache_creation_input_tokens),
            (&mut usage.cached_tokens, counts.cache_read_input_tokens),
            (&mut usage.output_tokens, counts.output_tokens),
        ] {
            *total = count.number().filter(|&tokens| tokens > 0).unwrap_or(*total);
        }
        let fresh = self.uncached_tokens.saturating_add(self.cache_written_tokens);
        usage.input_tokens = fresh.saturating_add(usage.cached_tokens);
        reply.set_usage(usage, self.cache_written_tokens);
        Ok(())
    }
}
