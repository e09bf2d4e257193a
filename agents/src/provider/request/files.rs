//! A request's attachments: read, checked, and made into parts of messages.

use std::cmp::Reverse;
use std::io::ErrorKind;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::StatusCode;
use oda_chat::{Attachment, Digest, Entry};
use rustc_hash::FxHashMap;

use super::bisect::Bisection;
use super::blame::{self, Suspects};
use super::part::{Base64File, Part};
use crate::model::media::plain_text;
use crate::model::{Media, ModelError, ModelErrorKind, ModelRequest, Progress};
use crate::provider::replay::{LeftOut, Replay};

/// No provider takes a request with more.
pub(super) const MAX_FILE_BYTES: u64 = 64 << 20;

const REFUSED: &str = "its server refused the file";

/// The content of a request's attachments.
#[derive(Default)]
pub(crate) struct Files<'a> {
    contents: FxHashMap<(Digest, &'a str), Content>,
    /// The images and PDFs that passed Oda's own checks, newest first until a bisection ranks them.
    media: Vec<&'a Attachment>,
    /// Those of `media` that the next request does without.
    omitted: Vec<&'a Attachment>,
    /// The files that are withheld with the person not yet told, newest first, and why.
    untold: Vec<(&'a Attachment, String)>,
    /// The search for the files to blame, once the server has refused a request for its files.
    bisection: Option<Bisection>,
    /// What the server said then.
    refusal: String,
}

enum Content {
    Text(String),
    Base64(String),
    /// Why the model is not shown the file.
    Withheld(String),
    /// It has been written already, and is read again if that is.
    Unloaded,
}

impl<'a> Files<'a> {
    /// Reads the files of `entries`, but not of the first `written`, whose JSON is at hand.
    pub(crate) async fn load(
        &mut self,
        request: &ModelRequest,
        (entries, written): (&'a [Entry], usize),
        media: Media,
        origin: &str,
    ) -> Result<(), ModelError> {
        if self.contents.is_empty() {
            *self = Self::read(request, (entries, written), media, origin).await?;
            return Ok(());
        }
        for file in entries[written..].iter().flat_map(Entry::attachments) {
            if let Some(content @ Content::Unloaded) =
                self.contents.get_mut(&(file.digest, &*file.media_type))
            {
                *content = Content::read(request, file, media).await?;
            }
        }
        Ok(())
    }

    /// Frees the files' content, and keeps what is known of them.
    pub(crate) fn unload(&mut self) {
        for content in self.contents.values_mut() {
            if !matches!(content, Content::Withheld(_)) {
                *content = Content::Unloaded;
            }
        }
    }

    /// Reads the files, except those that the model `origin` has refused before.
    async fn read(
        request: &ModelRequest,
        (entries, written): (&'a [Entry], usize),
        media: Media,
        origin: &str,
    ) -> Result<Self, ModelError> {
        let (mut files, mut bytes) = (Self::default(), 0);
        let left_out = left_out_so_far(entries, origin);
        let all = entries.iter().enumerate();
        let all =
            all.flat_map(|(at, entry)| entry.attachments().iter().map(move |file| (at, file)));
        for (at, file) in Vec::from_iter(all).into_iter().rev() {
            let key = (file.digest, &*file.media_type);
            let was_refused = left_out.get(&file.digest).copied();
            let check = match was_refused {
                Some(true) => Err(REFUSED.to_owned()),
                _ => media.check_kind(file),
            };
            bytes += if check.is_ok() { file.bytes } else { 0 };
            if bytes > MAX_FILE_BYTES {
                let message = format!("The chat's files exceed {} MiB.", MAX_FILE_BYTES >> 20);
                return Err(ModelError::new(ModelErrorKind::Overflow, message));
            }
            if files.contents.contains_key(&key) {
                continue;
            }
            let content = match check {
                Ok(()) if at < written => Content::Unloaded,
                Ok(()) => Content::read(request, file, media).await?,
                Err(reason) => Content::Withheld(reason),
            };
            match &content {
                Content::Base64(_) => files.media.push(file),
                Content::Unloaded if !file.is_text() && was_refused.is_none() => {
                    files.media.push(file)
                }
                Content::Withheld(why) if was_refused.is_none() => {
                    files.untold.push((file, why.clone()));
                }
                Content::Withheld(_) | Content::Text(_) | Content::Unloaded => {}
            }
            files.contents.insert(key, content);
        }
        Ok(files)
    }

    /// Chooses other files for the next request, after `error` ended one of `body_bytes`. False if
    /// no file is to blame. `shown` is the error as the person would see it.
    pub(crate) fn on_refused(
        &mut self,
        error: &ModelError,
        status: StatusCode,
        body_bytes: usize,
        shown: &str,
    ) -> bool {
        let mut sent = self.media.iter().filter(|file| !self.is_omitted(file));
        let is_mostly_one_file = sent.any(|file| file.bytes / 3 * 4 > body_bytes as u64 / 2);
        let Some(suspects) = blame::suspects(error, status, is_mostly_one_file) else {
            return false;
        };
        let can_retry = if let Some(bisection) = &mut self.bisection {
            bisection.on_refused()
        } else {
            match suspects {
                Suspects::Newest => {}
                Suspects::Oldest => self.media.reverse(),
                Suspects::Largest => self.media.sort_by_key(|file| Reverse(file.bytes)),
            }
            (self.bisection, self.refusal) = (Some(Bisection::new(self.media.len())), shown.into());
            !self.media.is_empty()
        };
        self.select();
        can_retry
    }

    /// Whether the server has refused this request's files, so that they are being left out in turn.
    pub(crate) fn are_suspected(&self) -> bool {
        self.bisection.is_some()
    }

    /// Whether the next request may lack good files, so that its reply is of no use.
    pub(crate) fn is_probe(&self) -> bool {
        self.bisection.as_ref().is_some_and(Bisection::is_probe)
    }

    /// Puts more files back for the next request.
    pub(crate) fn on_probe_accepted(&mut self) {
        self.bisection.as_mut().expect("a probe is part of a bisection").on_accepted();
        self.select();
    }

    fn select(&mut self) {
        let selection = self.bisection.iter().flat_map(Bisection::selection);
        let omitted = self.media.iter().zip(selection).filter(|(_, is_sent)| !is_sent);
        self.omitted = omitted.map(|(file, _)| *file).collect();
    }

    fn is_omitted(&self, file: &Attachment) -> bool {
        self.omitted.iter().any(|omitted| omitted.digest == file.digest)
    }

    /// What the next request is the first to leave out, to be kept with its reply.
    pub(crate) fn left_out(&self) -> Vec<LeftOut> {
        let refused = self.omitted.iter().map(|file| (file, true));
        let all = refused.chain(self.untold.iter().map(|(file, _)| (file, false)));
        all.map(|(file, refused)| LeftOut { file: file.digest, refused }).collect()
    }

    /// Tells the person of [`Files::left_out`].
    pub(crate) fn tell(&self, progress: &mut dyn Progress) {
        for (file, why) in self.untold.iter().rev() {
            progress.notice(&format!("The model is not shown {:?}: {why}.", file.name));
        }
        if !self.omitted.is_empty() {
            let names: Vec<_> = self.omitted.iter().map(|f| format!("{:?}", f.name)).collect();
            let names = names.join(", ");
            progress.notice(&format!("The model is not shown {names}. {}", self.refusal));
        }
    }

    /// The entry's text and files, or `if_empty`.
    pub(crate) fn parts<'s>(&'s self, entry: &'s Entry, if_empty: &'static str) -> Vec<Part<'s>> {
        let mut parts = Vec::with_capacity(1 + entry.attachments().len());
        if !entry.text().trim().is_empty() {
            parts.push(Part::Text(entry.text().into()));
        }
        for file in entry.attachments() {
            let Attachment { name, media_type, .. } = file;
            let note =
                |why| Part::Text(format!("[The model is not shown {name:?}: {why}.]").into());
            parts.push(match &self.contents[&(file.digest, &**media_type)] {
                Content::Text(text) => {
                    Part::Text(format!("<file name={name:?}>\n{text}\n</file>").into())
                }
                Content::Withheld(reason) => note(reason.as_str()),
                Content::Unloaded => unreachable!("files are loaded before a body is written"),
                Content::Base64(_) if self.is_omitted(file) => note(REFUSED),
                Content::Base64(base64) if file.is_pdf() => {
                    Part::Pdf(Base64File { name, media_type, base64 })
                }
                Content::Base64(base64) => Part::Image(Base64File { name, media_type, base64 }),
            });
        }
        if parts.is_empty() {
            parts.push(Part::Text(if_empty.into()));
        }
        parts
    }
}

/// The files among `entries` that the model `origin` has refused, in order of their digests.
pub(crate) fn refused(entries: &[Entry], origin: &str) -> Vec<[u8; 32]> {
    let left_out = left_out_so_far(entries, origin).into_iter();
    let mut refused = Vec::from_iter(left_out.filter_map(|(file, is)| is.then_some(file.0)));
    refused.sort_unstable();
    refused
}

/// The files that earlier replies went without, and whether the server refused each. One that a
/// person has sent again since gets another try.
fn left_out_so_far(history: &[Entry], origin: &str) -> FxHashMap<Digest, bool> {
    let mut files = FxHashMap::default();
    for entry in history.iter().skip_while(|entry| entry.attachments().is_empty()) {
        match entry {
            Entry::Reply(reply) => {
                files.extend(Replay::left_out(reply, origin).iter().map(|f| (f.file, f.refused)));
            }
            Entry::User { attachments, .. } => {
                for file in attachments {
                    files.remove(&file.digest);
                }
            }
            Entry::Result(_) => {}
        }
    }
    files
}

impl Content {
    /// A tool's files were never checked, and a person's were checked for another model, perhaps.
    async fn read(
        request: &ModelRequest,
        file: &Attachment,
        media: Media,
    ) -> Result<Self, ModelError> {
        let content = match request.read(file).await {
            Ok(content) => content,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Self::Withheld("the file is no longer stored".to_owned()));
            }
            Err(error) => {
                let message = format!("The file {} could not be read: {error}.", file.name);
                return Err(ModelError::new(ModelErrorKind::Transient, message));
            }
        };
        Ok(match media.check(file, &content) {
            Err(reason) => Self::Withheld(reason),
            Ok(()) if file.is_text() => Self::Text(plain_text(&content)),
            Ok(()) => Self::Base64(STANDARD.encode(content)),
        })
    }
}
