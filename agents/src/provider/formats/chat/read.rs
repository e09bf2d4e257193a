//! Chunks of chat completions.

use oda_chat::{Stop, Usage};

use serde_json::Value;
use serde_json::value::RawValue;

use crate::provider::json::{Loose, loose_structs};
use crate::provider::replay::Field;
use crate::provider::reply::{Assembler, DecodeError, Decoder, Ending, Fragment};

loose_structs! {
    struct Chunk {
        id, model, choices: Option<Vec<Choice<'a>>>, usage, error,
        /// vLLM and Mistral mark an error by this alone.
        object,
    }

    struct Choice {
        delta: Option<Delta<'a>>, finish_reason, error, usage,
        /// The whole reply, from a server that does not stream.
        message,
        /// The upstream provider's own reason, which OpenRouter may have made into a milder one.
        native_finish_reason,
    }

    struct Delta {
        content, refusal, reasoning, reasoning_content, reasoning_details,
        tool_calls: Option<Vec<CallDelta<'a>>>, function_call: Option<Function<'a>>,
    }

    struct CallDelta { index, id, function: Option<Function<'a>>, extra_content }

    struct Function { name, arguments }

    /// An item of content that comes as a list, as Mistral's does.
    struct ContentPart { text, thinking, refusal }

    struct Counts {
        prompt_tokens, completion_tokens, total_tokens, prompt_tokens_details, cached_tokens,
        cache_write_tokens, cache_creation_input_tokens, prompt_cache_hit_tokens,
    }
}

#[derive(Default)]
pub(crate) struct Reader {
    /// Most chunks differ from the one before only in their few words, and need no more parsing.
    last: Option<Envelope>,
}

/// A chunk that held one string of the reply and nothing else, without that string.
struct Envelope {
    before: String,
    after: String,
    slot: Slot,
}

/// Where in a [`Delta`] that string was.
enum Slot {
    Content,
    Reasoning,
    ReasoningContent,
    /// With the JSON of the call's index.
    Arguments(Option<Box<RawValue>>),
}

impl Envelope {
    fn of(json: &str, chunk: &Chunk) -> Option<Self> {
        let [choice @ Choice { delta: Some(delta), .. }] = chunk.choices.as_deref()? else {
            return None;
        };
        let no_call = CallDelta::default();
        let call = match delta.tool_calls.as_deref().unwrap_or_default() {
            [] => &no_call,
            [call] => call,
            _ => return None,
        };
        let (name, arguments) =
            call.function.as_ref().map(|it| (it.name, it.arguments)).unwrap_or_default();
        let others = [
            chunk.usage,
            choice.usage,
            choice.finish_reason,
            choice.native_finish_reason,
            delta.refusal,
            delta.reasoning_details,
            call.id,
            call.extra_content,
            name,
        ];
        let strings = [delta.content, delta.reasoning, delta.reasoning_content, arguments];
        let mut strings = strings.into_iter().enumerate().filter(|(_, it)| it.raw().is_some());
        let (nth, string) = strings.next()?;
        let is_alone = strings.next().is_none()
            && delta.function_call.is_none()
            && others.iter().all(|other| other.raw().is_none());
        let string = string.raw().filter(|_| is_alone && string.escaped().is_some())?.get();
        let slot = match nth {
            0 => Slot::Content,
            1 => Slot::Reasoning,
            2 => Slot::ReasoningContent,
            _ => Slot::Arguments(call.index.raw().map(RawValue::to_owned)),
        };
        let (before, rest) = json.split_at(string.as_ptr().addr() - json.as_ptr().addr());
        Some(Self { before: before.into(), after: rest[string.len()..].into(), slot })
    }

    /// The delta of `json`, if that is this envelope around another string.
    fn open<'a>(&'a self, json: &'a str) -> Option<Delta<'a>> {
        let inside = json.strip_prefix(&*self.before)?.strip_suffix(&*self.after)?;
        let string =
            serde_json::from_str::<Loose>(inside).ok().filter(|it| it.escaped().is_some())?;
        let mut delta = Delta::default();
        match &self.slot {
            Slot::Content => delta.content = string,
            Slot::Reasoning => delta.reasoning = string,
            Slot::ReasoningContent => delta.reasoning_content = string,
            Slot::Arguments(index) => {
                let function = Some(Function { arguments: string, ..Function::default() });
                let index = Loose(index.as_deref());
                delta.tool_calls =
                    Some(vec![CallDelta { index, function, ..CallDelta::default() }]);
            }
        }
        Some(delta)
    }
}

impl Decoder for Reader {
    fn event(&mut self, json: &str, reply: &mut Assembler) -> Result<(), DecodeError> {
        if let Some(delta) = self.last.as_ref().and_then(|last| last.open(json)) {
            return read_delta(delta, reply);
        }
        let chunk: Chunk = serde_json::from_str(json)?;
        self.last = Envelope::of(json, &chunk);
        reply.identify(chunk.id, chunk.model);
        read_usage(chunk.usage, reply)?;
        if chunk.error.present().is_some() || chunk.object.tag() == "error" {
            return Err(DecodeError::reported(json));
        }
        let mut is_whole = false;
        for choice in chunk.choices.into_iter().flatten() {
            if chunk.usage.present().is_none() {
                read_usage(choice.usage, reply)?;
            }
            if let Some(error) = choice.error.present() {
                return Err(DecodeError::reported(error));
            }
            match choice.delta {
                Some(delta) => read_delta(delta, reply)?,
                // Some streams end by repeating the reply in this form.
                None if choice.message.present().is_some() && reply.is_empty() => {
                    read_delta(choice.message.object()?, reply)?;
                    is_whole = chunk.object.tag() == "chat.completion";
                }
                None => {}
            }
            reply.stop(Ending::of(choice.finish_reason.tag()));
            let native = Ending::of(choice.native_finish_reason.tag());
            reply.stop(native.filter(|ending| !matches!(ending, Ending::Stop(Stop::Other(_)))));
        }
        if is_whole {
            reply.end();
        }
        Ok(())
    }
}

fn read_delta(delta: Delta, reply: &mut Assembler) -> Result<(), DecodeError> {
    // A server that fills both fields puts the same words in each.
    if !reply.reasoning(delta.reasoning_content).is_empty() {
        reply.replay.field = Some(Field::ReasoningContent);
    } else if !reply.reasoning(delta.reasoning).is_empty() {
        reply.replay.field.get_or_insert(Field::Reasoning);
    }
    for detail in delta.reasoning_details.items()? {
        reply.count(detail.present().map_or(0, str::len));
        reply.is_reasoning = true;
        add_detail(&mut reply.replay.details, detail.object()?);
    }
    reply.text(delta.content);
    for part in delta.content.items()? {
        let part: ContentPart = part.object()?;
        reply.reasoning(part.thinking);
        for thought in part.thinking.items()? {
            reply.reasoning(thought.object::<ContentPart>()?.text);
        }
        reply.text(part.text);
        reply.refused |= reply.text(part.refusal);
    }
    reply.refused |= reply.text(delta.refusal);
    let old_style =
        delta.function_call.map(|f| CallDelta { function: Some(f), ..Default::default() });
    for call in delta.tool_calls.into_iter().flatten().chain(old_style) {
        let function = call.function.unwrap_or_default();
        let arguments = reply.arguments(function.arguments);
        reply.fragment(&Fragment {
            index: call.index.number(),
            id: &call.id.string().unwrap_or_default(),
            name: &function.name.string().unwrap_or_default(),
            arguments: &arguments,
            replay: call.extra_content.present(),
        });
    }
    Ok(())
}

/// Readable reasoning comes in pieces with its signature last, and has to go back whole.
fn add_detail(details: &mut Vec<Value>, detail: Value) {
    let Value::Object(fields) = &detail else { return };
    let continued = details.last_mut().filter(|last| {
        let is_signed = last["signature"].as_str().is_some_and(|signature| !signature.is_empty());
        let same = |field: &str| last[field] == detail[field];
        same("type") && same("index") && !is_signed && detail["data"].is_null()
    });
    let Some(last) = continued else { return details.push(detail) };
    for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        match (&mut last[name], value) {
            (Value::String(text), Value::String(more)) if name == "text" || name == "summary" => {
                text.push_str(more);
            }
            (field, _) => *field = value.clone(),
        }
    }
}

fn read_usage(usage: Loose, reply: &mut Assembler) -> Result<(), DecodeError> {
    let counts: Counts = usage.object()?;
    let Some(input) = counts.prompt_tokens.number().filter(|&tokens| tokens > 0) else {
        return Ok(());
    };
    let details: Counts = counts.prompt_tokens_details.object()?;
    let cached = [details.cached_tokens, counts.prompt_cache_hit_tokens, counts.cached_tokens];
    // Gemini counts reasoning only in the total.
    let all_but_input = counts.total_tokens.number().unwrap_or(0).saturating_sub(input);
    let written = [details.cache_write_tokens, counts.cache_creation_input_tokens];
    let output = counts.completion_tokens.number().unwrap_or(0).max(all_but_input);
    let mut usage = Usage::new(input, output);
    usage.cached_tokens = cached.into_iter().find_map(Loose::number).unwrap_or(0);
    reply.set_usage(usage, written.into_iter().find_map(Loose::number).unwrap_or(0));
    Ok(())
}
