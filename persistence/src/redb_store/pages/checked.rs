//! A backend that gives redb no page that fails its checksum.
//!
//! redb stores a checksum for each page but does not compare it when it reads, so a damaged page
//! could hide rows, or be copied and given a new checksum. redb always reads a page after the one
//! that refers to it, so the checksums are learned on the way down.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Bound, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use super::layout::{self, Commit, HEADER_BYTES, Header, Kind, Link, Node, PAGE_BYTES, Sum};
use crate::StoreError;
use crate::redb_store::codec;
use crate::redb_store::fault::{damaged_page, fault};

/// Finding a flipped bit takes time as the square of a page's size: seconds for one this large.
const CORRECTED_BYTES: usize = 64 << 10;
/// So that time is not spent on a file whose damage is evidently of another kind.
const FAILED_CORRECTIONS: u32 = 16;

/// Where a spare copy of the page that lists the tables is kept: in the part of the header's page that
/// redb does not use. Without that list, no row could be found.
const SPARE: Range<u64> = 1_024..PAGE_BYTES;
const SPARE_BYTES: usize = (SPARE.end - SPARE.start) as usize;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// It writes corrected pages back.
    Writer,
    /// It reads beside any writer.
    Reader,
}

/// What is known of the page that starts at one place in the file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Known {
    Nothing,
    /// It is free, and has been zeroed.
    Erased,
    /// It was written through this backend, and this is the CRC-32 of all its bytes, which takes
    /// less time than a [`Sum`].
    Written(u32),
    Directory(Sum),
    Table(Sum, u8),
}

#[derive(Default)]
pub(super) struct State {
    pub(super) header: Header,
    /// An entry of 8 bytes for each 4 KiB of the file.
    known: Vec<Known>,
}

impl State {
    pub(super) fn known(&self, offset: u64) -> Known {
        self.known.get((offset / PAGE_BYTES) as usize).copied().unwrap_or(Known::Nothing)
    }

    pub(super) fn note(&mut self, span: Range<u64>, known: Known) {
        let pages = (span.start / PAGE_BYTES) as usize..span.end.div_ceil(PAGE_BYTES) as usize;
        self.known.resize(self.known.len().max(pages.end), Known::Nothing);
        self.known[pages].fill(known);
    }
}

/// A database's file, and what is known of its pages.
pub(crate) struct Pages {
    pub(super) file: Box<dyn StorageBackend>,
    role: Role,
    pub(super) state: Mutex<State>,
    is_damaged: AtomicBool,
    is_retired: AtomicBool,
    is_flipped: AtomicBool,
    failed_corrections: AtomicU32,
}

impl Pages {
    pub(crate) fn new(file: Box<dyn StorageBackend>, role: Role) -> Arc<Self> {
        let (state, is_damaged, is_retired, is_flipped, failed_corrections) = Default::default();
        Arc::new(Self { file, role, state, is_damaged, is_retired, is_flipped, failed_corrections })
    }

    pub(crate) fn backend(self: &Arc<Self>) -> impl StorageBackend {
        Checked(self.clone())
    }

    /// Whether a page has been kept from redb.
    pub(crate) fn is_damaged(&self) -> bool {
        self.is_damaged.load(Relaxed)
    }

    /// Whether a page that was corrected on reading is still damaged in the file.
    pub(crate) fn is_flipped(&self) -> bool {
        self.is_flipped.load(Relaxed)
    }

    /// Puts a failure of redb's down to the damaged page, if it has met one.
    pub(crate) fn blame(&self, error: StoreError) -> StoreError {
        if self.is_damaged() { damaged_page() } else { error }
    }

    /// Refuses all further writes, so that closing leaves the file as it is.
    pub(crate) fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    /// The commit in the header that redb last read or wrote.
    pub(crate) fn commit(&self) -> Result<Commit, StoreError> {
        let header = self.state.lock().header;
        let is_hidden = header.is_unflushed && self.role == Role::Reader;
        let commit = if is_hidden { header.secondary } else { header.primary };
        commit.ok_or_else(|| StoreError::Damaged("the header of its tables is unreadable".into()))
    }

    /// Reads the header of a file that redb does not have open.
    pub(crate) fn read_commit(&self) -> Result<Commit, StoreError> {
        self.read(0, &mut [0; HEADER_BYTES]).map_err(backend_fault)?;
        self.commit()
    }

    /// Makes the spare copy for the last commit. An older one does no harm, as it fails the checksum.
    pub(crate) fn copy_directory(&self) {
        let header = self.state.lock().header;
        let (root, mut copy) = (header.primary.and_then(|commit| commit.tables), [0; SPARE_BYTES]);
        if root.is_some_and(|root| self.file.read(header.span(root).start, &mut copy).is_ok()) {
            let _ = self.file.write(SPARE.start, &copy);
        }
    }

    /// Whether the page at `offset` is sound, or has been made so.
    pub(super) fn check(&self, offset: u64, page: &mut [u8], known: Known) -> bool {
        if matches(page, known) {
            return true;
        }
        if !self.take_spare(page, known) && !self.correct(page, known) {
            return false;
        }
        tracing::warn!(offset, "corrected a damaged page in the store; check the disk");
        if self.role == Role::Reader || self.file.write(offset, page).is_err() {
            self.is_flipped.store(true, Relaxed);
        }
        true
    }

    fn take_spare(&self, page: &mut [u8], known: Known) -> bool {
        let mut spare = vec![0; page.len().max(SPARE_BYTES)];
        let is_it = self.file.read(SPARE.start, &mut spare[..SPARE_BYTES]).is_ok()
            && spare.len() == page.len()
            && matches(&spare, known);
        if is_it {
            page.copy_from_slice(&spare);
        }
        is_it
    }

    /// Looks for one flipped bit.
    fn correct(&self, page: &mut [u8], known: Known) -> bool {
        let within = used(page, known).map_or(0, <[u8]>::len).max(PAGE_BYTES as usize);
        if page.len() > CORRECTED_BYTES
            || self.failed_corrections.load(Relaxed) > FAILED_CORRECTIONS
        {
            return false;
        }
        let is_found = layout::correct(page, within.min(page.len()), |page| matches(page, known));
        self.failed_corrections.fetch_add((!is_found).into(), Relaxed);
        is_found
    }

    fn learn(&self, links: impl Iterator<Item = Link>) -> Result<(), BackendError> {
        let mut state = self.state.lock();
        for link in links {
            let start = state.header.span(link).start;
            // No checksum covers the header's sizes, so a page may seem to lie anywhere.
            if start / PAGE_BYTES < state.known.len() as u64 || start < self.file.len()? {
                state.note(start..start + 1, link.into());
            }
        }
        Ok(())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.file.read(offset, out)?;
        if offset == 0 {
            let Some(bytes) = out.first_chunk_mut() else { return Ok(()) };
            Header::correct(bytes);
            let header = Header::parse(bytes);
            self.state.lock().header = header;
            let commits = header.secondary.into_iter().chain(header.primary);
            return self.learn(commits.flat_map(|it| [it.tables, it.system]).flatten());
        }
        let known = self.state.lock().known(offset);
        if !self.check(offset, out, known) {
            // An error would make redb refuse all other reads too. It refuses a blank page alone.
            out.fill(0);
            self.is_damaged.store(true, Relaxed);
            return Ok(());
        }
        match node(out, known) {
            Some(node) if !node.is_leaf() => self.learn(node.children().flatten()),
            Some(node) if matches!(known, Known::Directory(_)) => {
                self.learn(node.rows().flatten().filter_map(|(_, table)| Link::of_table(table)))
            }
            _ => Ok(()),
        }
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        if self.is_retired.load(Relaxed) {
            return Err(std::io::Error::other("the file has been replaced").into());
        }
        if offset == 0 {
            self.state.lock().header = data.first_chunk().map(Header::parse).unwrap_or_default();
            return self.file.write(offset, data);
        }
        let page = without_leftovers(data);
        let known = Known::Written(crc32fast::hash(&page));
        self.state.lock().note(offset..offset + page.len() as u64, known);
        self.file.write(offset, &page)
    }
}

impl From<Link> for Known {
    fn from(link: Link) -> Self {
        match link.kind {
            Kind::Directory => Self::Directory(link.sum),
            Kind::Table(key_bytes) => Self::Table(link.sum, key_bytes),
        }
    }
}

fn node(page: &[u8], known: Known) -> Option<Node<'_>> {
    match known {
        Known::Directory(_) => Node::parse(page, Kind::Directory),
        Known::Table(_, key_bytes) => Node::parse(page, Kind::Table(key_bytes)),
        Known::Nothing | Known::Erased | Known::Written(_) => None,
    }
}

fn used(page: &[u8], known: Known) -> Option<&[u8]> {
    if let Known::Written(_) = known { Some(page) } else { node(page, known)?.used() }
}

pub(super) fn matches(page: &[u8], known: Known) -> bool {
    match known {
        Known::Written(crc) => crc32fast::hash(page) == crc,
        Known::Directory(sum) | Known::Table(sum, _) => {
            used(page, known).is_some_and(|used| layout::sum(used) == sum)
        }
        Known::Nothing | Known::Erased => false,
    }
}

/// redb removes a row by moving the later ones over it, which leaves old bytes at the end of the
/// leaf. They are zeroed here. The checksum of a row tells a leaf of ours from one of redb's own.
fn without_leftovers(page: &[u8]) -> Cow<'_, [u8]> {
    let is_ours =
        |leaf: &Node<'_>| leaf.rows().flatten().any(|(key, row)| codec::is_sound(key, row));
    let leaf = Node::parse(page, Kind::Table(0)).filter(Node::is_leaf);
    match leaf.and_then(|leaf| Some((leaf, leaf.used()?))) {
        Some((leaf, used)) if !is_zero(&page[used.len()..]) && is_ours(&leaf) => {
            let mut clean = vec![0; page.len()];
            clean[..used.len()].copy_from_slice(used);
            clean.into()
        }
        _ => page.into(),
    }
}

pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    static ZEROS: [u8; PAGE_BYTES as usize] = [0; _];
    bytes.chunks(ZEROS.len()).all(|chunk| *chunk == ZEROS[..chunk.len()])
}

pub(crate) fn backend_fault(error: BackendError) -> StoreError {
    fault(redb::StorageError::from(error))
}

struct Checked(Arc<Pages>);

impl fmt::Debug for Checked {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.file.fmt(formatter)
    }
}

macro_rules! pass_on {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        $(fn $name(&self $(, $argument: $type)*) -> Result<$output, BackendError> {
            self.0.file.$name($($argument),*)
        })*
    };
}

impl StorageBackend for Checked {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.write(offset, data)
    }

    pass_on! {
        len() -> u64;
        set_len(length: u64) -> ();
        sync_data() -> ();
        close() -> ();
        try_lock_range(start: Bound<u64>, end: Bound<u64>) -> bool;
        try_lock_shared_range(start: Bound<u64>, end: Bound<u64>) -> bool;
        lock_range(start: Bound<u64>, end: Bound<u64>) -> ();
        lock_shared_range(start: Bound<u64>, end: Bound<u64>) -> ();
        unlock_range(start: Bound<u64>, end: Bound<u64>) -> ();
        query_lock_range(start: Bound<u64>, end: Bound<u64>) -> bool;
    }
}
