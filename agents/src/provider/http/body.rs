//! A request's body, which is sent from its pieces without joining them.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

use crate::model::capacity::Lease;

pub(crate) struct Pieces {
    /// None of them is empty.
    pieces: VecDeque<Bytes>,
    bytes: usize,
    /// Its part of the budget, which it keeps until the last of it has been sent.
    _lease: Option<Lease>,
}

impl Pieces {
    pub(crate) fn new(mut pieces: Vec<Bytes>, lease: Option<Lease>) -> Self {
        pieces.retain(|piece| !piece.is_empty());
        Self { bytes: pieces.iter().map(Bytes::len).sum(), pieces: pieces.into(), _lease: lease }
    }
}

impl Buf for Pieces {
    fn remaining(&self) -> usize {
        self.bytes
    }

    fn chunk(&self) -> &[u8] {
        self.pieces.front().map_or(&[], |piece| piece)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        slices.iter_mut().zip(&self.pieces).map(|(slice, it)| *slice = IoSlice::new(it)).count()
    }

    fn advance(&mut self, mut sent: usize) {
        self.bytes -= sent;
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= sent) {
            sent -= piece.len();
        }
        if let Some(piece) = self.pieces.front_mut() {
            piece.advance(sent);
        }
    }
}
