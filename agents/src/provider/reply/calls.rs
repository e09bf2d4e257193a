//! Puts tool calls together from fragments, however a server labels them.

use oda_chat::{ToolCall, ToolSpec};

use crate::json::nesting::Nesting;
use crate::provider::json::is_object;

/// Part of a call. Whatever is empty is absent.
#[derive(Default)]
pub(crate) struct Fragment<'a> {
    /// A key, not a position.
    pub(crate) index: Option<u64>,
    pub(crate) id: &'a str,
    pub(crate) name: &'a str,
    pub(crate) arguments: &'a str,
    /// What the provider wants back with the call.
    pub(crate) replay: Option<&'a str>,
}

#[derive(Default)]
pub(crate) struct PartialCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    replay: Option<String>,
    nesting: Nesting,
    /// How much of `arguments` has gone through `nesting`.
    scanned: usize,
    /// Its name came again after its arguments had closed, which may have begun another call.
    named_again: bool,
    /// Its arguments may be incomplete even if they are a JSON object.
    pub(crate) is_cut: bool,
}

/// Which call a fragment belongs to.
pub(crate) enum Placement {
    New,
    /// A new call to the same tool as this one.
    SameToolAs(usize),
    At(usize),
    /// It only repeats a call that is whole.
    Repeat,
}

pub(crate) fn place(
    calls: &mut [PartialCall],
    fragment: &Fragment,
    tools: &[ToolSpec],
) -> Placement {
    let Fragment { index, id, name, arguments, .. } = *fragment;
    let labelled = best_match(calls, |call| {
        (!id.is_empty() && call.id == id, index.is_some() && call.index == index)
    });
    let Some(at) = labelled.or(calls.len().checked_sub(1)) else { return Placement::New };
    let call = &mut calls[at];
    let opens = arguments.trim_start().starts_with('{');
    let other_id = !id.is_empty() && !call.id.is_empty() && call.id != id;
    let other_index = index.is_some() && call.index.is_some() && call.index != index;

    if name.is_empty() {
        let begins_object = opens && call.is_closed();
        return if other_id && other_index || begins_object && (other_id || other_index) {
            Placement::New
        } else if begins_object && call.arguments == arguments && !call.id.is_empty() {
            Placement::Repeat
        } else if begins_object && call.named_again {
            Placement::SameToolAs(at)
        } else {
            Placement::At(at)
        };
    }
    // The tool list tells the rest of a name from the name of another call.
    let is_tool = |name: &str| tools.iter().any(|tool| *tool.name == *name);
    let is_labelled_alike = labelled.is_some() && !other_id;
    if !other_index && !call.name.is_empty() && call.name != name {
        let joined = joined_name(&call.name, name);
        let may_be_longer = is_labelled_alike
            && !call.is_closed()
            && (call.id == id && !id.is_empty() || !is_tool(name));
        if tools.iter().any(|tool| tool.name.starts_with(&joined))
            && (may_be_longer || !is_tool(&call.name))
            && !(opens && call.is_closed())
        {
            return Placement::At(at);
        }
    }
    if other_id || other_index {
        return Placement::New;
    }
    if labelled.is_none() {
        let unfinished = !call.arguments.is_empty() && !call.is_closed();
        let continues = id.is_empty() && call.name == name && !arguments.is_empty() && !opens;
        return if unfinished && continues { Placement::At(at) } else { Placement::New };
    }
    if call.name != name {
        let arguments_continue = call.arguments.is_empty() || (!opens && !call.is_closed());
        let in_pieces =
            call.name.is_empty() || (arguments_continue && !is_tool(&call.name) && !is_tool(name));
        return if in_pieces { Placement::At(at) } else { Placement::New };
    }
    match call.is_closed() {
        false => Placement::At(at),
        true if call.arguments == arguments && !call.id.is_empty() => Placement::Repeat,
        true if opens => Placement::New,
        true => {
            call.named_again = true;
            Placement::At(at)
        }
    }
}

/// The newest of the calls that match best, given whether each has the same id and the same index.
pub(crate) fn best_match<C>(calls: &[C], same: impl Fn(&C) -> (bool, bool)) -> Option<usize> {
    let best = calls.iter().map(same).zip(0..).max();
    best.filter(|(same, _)| *same != (false, false)).map(|(_, at)| at)
}

/// A server sends either the next piece of a name, or all of it so far.
fn joined_name(so_far: &str, more: &str) -> String {
    if more.starts_with(so_far) { more.to_owned() } else { format!("{so_far}{more}") }
}

impl PartialCall {
    pub(crate) fn to_same_tool(&self) -> Self {
        Self { name: self.name.clone(), ..Self::default() }
    }

    /// Returns the bytes that it gained.
    pub(crate) fn add(&mut self, fragment: &Fragment) -> usize {
        let before = self.bytes();
        self.index = self.index.or(fragment.index);
        if self.id.is_empty() {
            self.id.push_str(fragment.id);
        }
        if fragment.name.starts_with(&self.name) {
            self.name.clear();
        }
        self.name.push_str(fragment.name);
        self.arguments.push_str(fragment.arguments);
        if let Some(replay) = fragment.replay {
            self.replay = Some(replay.to_owned());
        }
        self.bytes().saturating_sub(before)
    }

    /// Returns the bytes that it lost.
    pub(crate) fn clear_arguments(&mut self) -> usize {
        (self.nesting, self.scanned) = (Nesting::default(), 0);
        std::mem::take(&mut self.arguments).len()
    }

    pub(crate) fn bytes(&self) -> usize {
        let replay = self.replay.as_ref().map_or(0, String::len);
        self.id.len() + self.name.len() + self.arguments.len() + replay
    }

    pub(crate) fn has_empty_object(&self) -> bool {
        self.arguments.chars().filter(|c| !c.is_whitespace()).eq("{}".chars())
    }

    /// Whether the arguments so far end the object that they began.
    fn is_closed(&mut self) -> bool {
        self.arguments.bytes().skip(self.scanned).for_each(|byte| self.nesting.push(byte));
        self.scanned = self.arguments.len();
        self.nesting.has_object && self.nesting.open_objects == 0
    }

    /// Arguments are never repaired. Only a call that `ended_normally` can mean `{}` by nothing.
    pub(crate) fn finish(self, ended_normally: bool) -> Option<ToolCall> {
        let is_blank = matches!(self.arguments.trim(), "" | "null");
        if is_blank && self.name.is_empty() {
            return None;
        }
        let arguments = if is_blank && ended_normally { "{}" } else { &self.arguments };
        let mut call = ToolCall::new(self.name, arguments);
        call.malformed = self.is_cut || !(ended_normally || is_object(arguments));
        call.provider_id = (!self.id.is_empty()).then(|| self.id.into());
        call.replay = self.replay.map(Into::into);
        Some(call)
    }
}
