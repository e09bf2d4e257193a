//! What names a tree, a log, a claim, a blob and a request.

/// A chat and its helpers. Later trees have larger ids.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TreeId(pub u128);

/// One log of a tree.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogId {
    /// The tree.
    pub tree: TreeId,
    /// 0 for the root; any other number for a helper.
    pub number: u64,
}

/// Names one claim on a tree. A later claim has another, which fences the earlier out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch(pub u64);

impl Epoch {
    /// The claim that creating a tree gives.
    pub const FIRST: Self = Self(1);
}

/// The hash that names a blob.
pub type Digest = [u8; 32];

/// Names an open request, and orders an inbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestKey {
    /// The log that asks.
    pub log: LogId,
    /// The call that waits.
    pub call: u64,
}
