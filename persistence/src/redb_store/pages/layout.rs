//! Version 3 of redb's file format, as its `docs/design.md` gives it. Any bytes are safe to parse.
//!
//! The file is a Merkle tree. The header names the root of a directory of tables, the directory
//! names each table's root, and every reference to a page carries that page's checksum.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_128;

pub(super) const PAGE_BYTES: u64 = 4096;
pub(super) const HEADER_BYTES: usize = 320;

const SLOTS: [Range<usize>; 2] = [64..192, 192..320];
const VERSION: u8 = 3;
const LEAF: u8 = 1;
const BRANCH: u8 = 2;

/// The first 48 bits of a page's checksum.
pub(super) type Sum = [u8; 6];

pub(super) fn sum(bytes: &[u8]) -> Sum {
    *xxh3_128(bytes).to_le_bytes().first_chunk().expect("a hash is longer than a sum")
}

fn array<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

pub(super) fn u32_at(bytes: &[u8], at: usize) -> Option<usize> {
    array(bytes, at).map(|bytes| u32::from_le_bytes(bytes) as usize)
}

pub(super) fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    array(bytes, at).map(u64::from_le_bytes)
}

/// Looks in the first `within` bytes for the one flipped bit that keeps them from being sound.
pub(super) fn correct(bytes: &mut [u8], within: usize, is_sound: impl Fn(&[u8]) -> bool) -> bool {
    (0..within * 8).any(|bit| {
        bytes[bit / 8] ^= 1 << (bit % 8);
        let is_found = is_sound(bytes);
        bytes[bit / 8] ^= u8::from(!is_found) << (bit % 8);
        is_found
    })
}

/// What a page is part of.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Directory,
    /// A table whose keys all have this many bytes, or any number if it is 0.
    Table(u8),
}

/// A reference to a page.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Link {
    number: u64,
    pub(super) sum: Sum,
    pub(super) kind: Kind,
}

impl Link {
    fn root(bytes: &[u8], at: usize, kind: Kind) -> Option<Self> {
        Some(Self { number: u64_at(bytes, at)?, sum: array(bytes, at + 8)?, kind })
    }

    /// The root of the table that a row of a directory defines, unless the table is empty.
    pub(super) fn of_table(definition: &[u8]) -> Option<Self> {
        let key_bytes = if *definition.get(42)? == 0 { 0 } else { *definition.get(43)? };
        Self::root(definition, 10, Kind::Table(key_bytes)).filter(|_| definition[9] != 0)
    }
}

/// One of the header's two slots.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Commit {
    pub(crate) id: u64,
    /// The directory of the store's tables.
    pub(crate) tables: Option<Link>,
    /// The directory of redb's own.
    pub(super) system: Option<Link>,
}

fn is_sound_slot(slot: &[u8]) -> bool {
    slot.split_last_chunk().is_some_and(|(rest, sum)| xxh3_128(rest).to_le_bytes() == *sum)
}

impl Commit {
    fn parse(slot: &[u8]) -> Option<Self> {
        let root =
            |flag: usize, at| Link::root(slot, at, Kind::Directory).filter(|_| slot[flag] != 0);
        let commit = Self { id: u64_at(slot, 104)?, tables: root(1, 8), system: root(2, 40) };
        (slot[0] == VERSION && is_sound_slot(slot)).then_some(commit)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Header {
    region_header_pages: u64,
    region_data_pages: u64,
    pub(super) primary: Option<Commit>,
    pub(super) secondary: Option<Commit>,
    /// Whether the primary commit may not be durable yet, so that other processes read the secondary.
    pub(super) is_unflushed: bool,
}

impl Header {
    pub(super) fn parse(bytes: &[u8; HEADER_BYTES]) -> Self {
        let (flags, field) = (bytes[9], |at| u32_at(bytes, at).unwrap_or(0) as u64);
        let slot = |index: u8| Commit::parse(&bytes[SLOTS[usize::from(index & 1)].clone()]);
        Self {
            region_header_pages: field(16),
            region_data_pages: field(20),
            primary: slot(flags),
            secondary: slot(!flags),
            is_unflushed: flags & 8 != 0,
        }
    }

    /// redb would take a slot with a flipped bit for a torn write, and go back one commit.
    pub(super) fn correct(bytes: &mut [u8; HEADER_BYTES]) {
        for slot in SLOTS {
            if !is_sound_slot(&bytes[slot.clone()]) {
                correct(&mut bytes[slot.clone()], slot.len(), is_sound_slot);
            }
        }
    }

    /// Where block `index` of a region is, in blocks of `2^order` pages.
    pub(super) fn block(&self, region: u64, index: u64, order: u64) -> Range<u64> {
        let region_pages = self.region_header_pages + self.region_data_pages;
        let first = 1 + region * region_pages + self.region_header_pages + (index << order);
        first.saturating_mul(PAGE_BYTES)..(first + (1 << order)).saturating_mul(PAGE_BYTES)
    }

    pub(super) fn span(&self, link: Link) -> Range<u64> {
        let order = link.number >> 59;
        self.block((link.number >> 20) & 0xf_ffff, link.number & (0xf_ffff >> order), order)
    }
}

/// A leaf or a branch.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    bytes: &'a [u8],
    kind: Kind,
    /// How many keys it has.
    count: usize,
}

impl<'a> Node<'a> {
    pub(super) fn parse(bytes: &'a [u8], kind: Kind) -> Option<Self> {
        let count = usize::from(u16::from_le_bytes(array(bytes, 2)?));
        (matches!(bytes[0], LEAF | BRANCH) && count > 0).then_some(Self { bytes, kind, count })
    }

    pub(super) fn is_leaf(&self) -> bool {
        self.bytes[0] == LEAF
    }

    fn key_bytes(&self) -> Option<usize> {
        match self.kind {
            Kind::Directory | Kind::Table(0) => None,
            Kind::Table(bytes) => Some(bytes.into()),
        }
    }

    /// Where a leaf's keys end, counting from 1. The 0th ends where the first starts.
    fn key_end(&self, nth: usize) -> Option<usize> {
        match self.key_bytes() {
            Some(bytes) => Some(4 + 4 * self.count + bytes * nth),
            None if nth == 0 => Some(4 + 8 * self.count),
            None => u32_at(self.bytes, 4 * nth),
        }
    }

    fn value_end(&self, nth: usize) -> Option<usize> {
        let key_ends = if self.key_bytes().is_some() { 0 } else { self.count };
        if nth == 0 { self.key_end(self.count) } else { u32_at(self.bytes, 4 * (key_ends + nth)) }
    }

    /// The part of the page that is in use, which its checksum covers.
    pub(super) fn used(&self) -> Option<&'a [u8]> {
        let after_links = 8 + 24 * (self.count + 1);
        let end = match self.key_bytes() {
            _ if self.is_leaf() => self.value_end(self.count)?,
            Some(bytes) => after_links + bytes * self.count,
            None => u32_at(self.bytes, after_links + 4 * (self.count - 1))?,
        };
        self.bytes.get(..end)
    }

    /// A leaf's keys and values. `None` is a row whose place is out of bounds.
    pub(super) fn rows(self) -> impl Iterator<Item = Option<(&'a [u8], &'a [u8])>> {
        (0..self.count).map(move |at| {
            let key = self.bytes.get(self.key_end(at)?..self.key_end(at + 1)?)?;
            Some((key, self.bytes.get(self.value_end(at)?..self.value_end(at + 1)?)?))
        })
    }

    /// A branch's children. `None` is one whose place is out of bounds.
    pub(super) fn children(self) -> impl Iterator<Item = Option<Link>> {
        (0..=self.count).map(move |at| {
            let number = u64_at(self.bytes, 8 + 16 * (self.count + 1) + 8 * at)?;
            Some(Link { number, sum: array(self.bytes, 8 + 16 * at)?, kind: self.kind })
        })
    }
}
