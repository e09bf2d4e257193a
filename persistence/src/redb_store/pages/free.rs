//! Finding the free pages, from the state of its allocator that redb saves with each commit.

use std::ops::Range;

use super::checked::{Known, Pages, backend_fault};
use super::layout::{PAGE_BYTES, u32_at, u64_at};
use crate::StoreError;

/// The first byte of a key in the table `allocator_state`.
const REGION: u8 = 3;
const COMMIT_ID: u8 = 5;

pub(crate) struct FreeSpace {
    /// The parts of the file that nothing can read, and that have not been erased since their last use.
    pub(crate) unerased: Vec<Range<u64>>,
    /// The oldest commit whose discarded pages are not free yet, as a reader may need them.
    pub(crate) oldest_held: Option<u64>,
}

impl Pages {
    /// The last commit must have used quick repair in `SingleWriter` mode, and no other may start
    /// until the result has been used.
    pub(crate) fn free_space(&self) -> Result<FreeSpace, StoreError> {
        let (commit, header) = (self.commit()?, self.state.lock().header);
        let system = self.directory(commit.system)?;
        let root = |name: &str| system.get(name).copied().flatten();
        let (mut blocks, mut saved_by, mut oldest_held) = (Vec::new(), None, None);
        self.walk_whole(root("allocator_state"), |key, value| {
            match *key.first()? {
                REGION => {
                    let region = u32_at(key, 1)? as u64;
                    free_blocks(value, |index, order| {
                        blocks.push(header.block(region, index, order))
                    })?;
                }
                COMMIT_ID => saved_by = u64_at(value, 0),
                _ => {}
            }
            Some(())
        })?;
        if saved_by != Some(commit.id) {
            return Err(StoreError::Unavailable("its free pages are not known".into()));
        }
        self.walk_whole(root("data_pages_unreachable"), |key, _| {
            oldest_held.get_or_insert(u64_at(key, 0)?);
            Some(())
        })?;

        blocks.sort_unstable_by_key(|block| block.start);
        let (length, state) = (self.file.len().map_err(backend_fault)?, self.state.lock());
        let pages = blocks.into_iter().flat_map(|block| block.step_by(PAGE_BYTES as usize));
        let mut unerased = Vec::<Range<u64>>::new();
        for page in pages.filter(|page| *page < length && state.known(*page) != Known::Erased) {
            match unerased.last_mut() {
                Some(last) if last.end == page => last.end += PAGE_BYTES,
                _ => unerased.push(page..page + PAGE_BYTES),
            }
        }
        Ok(FreeSpace { unerased, oldest_held })
    }

    pub(crate) fn note_erased(&self, spans: &[Range<u64>]) {
        let mut state = self.state.lock();
        spans.iter().for_each(|span| state.note(span.clone(), Known::Erased));
    }
}

/// Gives the index and order of each free block of a region's buddy allocator. It has a bitmap for
/// each order, in whose last level a free block has a 0.
fn free_blocks(allocator: &[u8], mut found: impl FnMut(u64, u64)) -> Option<()> {
    let orders = usize::from(*allocator.first()?) + 1;
    for order in 0..orders {
        let bitmap = part(allocator, 8, orders, order)?;
        let levels = u32_at(bitmap, 0)?;
        let level = part(bitmap, 4, levels, levels.checked_sub(1)?)?;
        for index in 0..u32_at(level, 0)? {
            if level.get(4 + index / 8)? & (1 << (index % 8)) == 0 {
                found(index as u64, order as u64);
            }
        }
    }
    Some(())
}

/// One of `count` parts, which follow the list of their ends that starts at `ends`.
fn part(bytes: &[u8], ends: usize, count: usize, index: usize) -> Option<&[u8]> {
    let start = if index == 0 { ends + 4 * count } else { u32_at(bytes, ends + 4 * (index - 1))? };
    bytes.get(start..u32_at(bytes, ends + 4 * index)?)
}
