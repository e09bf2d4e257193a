//! Finds the files for which a server refuses a request, by leaving some out and asking again.
//!
//! A refused request is free, and an accepted one is paid for. So each likely file is first left
//! out alone: if one file is to blame, the first request that is accepted is the real one. Failing
//! that, all are left out, and then put back by halves.

use std::ops::Range;

/// The most files that are left out one at a time.
const MAX_SINGLES: usize = 8;
/// After so many requests, the files that are still in doubt stay out.
const MAX_TRIALS: usize = 40;

/// Files are known by their places in a list, the likeliest to blame first.
pub(crate) struct Bisection {
    trial: Trial,
    trials: usize,
    /// The files that the server has accepted together.
    accepted: Vec<bool>,
    /// The groups that are yet to be put back, the next one last.
    doubtful: Vec<Range<usize>>,
    /// The selections that the server has refused.
    refused: Vec<Vec<bool>>,
}

enum Trial {
    AllBut(usize),
    NoFiles,
    AcceptedAnd(Range<usize>),
    Accepted,
}

impl Bisection {
    /// Starts after a request with all of `files` files was refused.
    pub(crate) fn new(files: usize) -> Self {
        Self {
            trial: Trial::AllBut(0),
            trials: 1,
            accepted: vec![false; files],
            doubtful: Vec::new(),
            refused: Vec::new(),
        }
    }

    /// Whether to send each file in the next request.
    pub(crate) fn selection(&self) -> Vec<bool> {
        let is_sent = |(file, &accepted): (usize, &bool)| match &self.trial {
            Trial::AllBut(other) => file != *other,
            Trial::AcceptedAnd(group) => accepted || group.contains(&file),
            Trial::NoFiles | Trial::Accepted => accepted,
        };
        self.accepted.iter().enumerate().map(is_sent).collect()
    }

    /// Whether the next request may lack good files, so that its reply is of no use.
    pub(crate) fn is_probe(&self) -> bool {
        !self.doubtful.is_empty()
    }

    /// Moves on after the server accepted a probe.
    pub(crate) fn on_accepted(&mut self) {
        debug_assert!(self.is_probe(), "only a probe is followed by another request");
        self.accepted = self.selection();
        self.put_back_more();
    }

    /// Moves on after the server refused a request. False if no file is to blame after all.
    pub(crate) fn on_refused(&mut self) -> bool {
        let files = self.accepted.len();
        self.refused.push(self.selection());
        self.trials += 1;
        match &self.trial {
            Trial::AllBut(file) if file + 1 < files.min(MAX_SINGLES) => {
                self.trial = Trial::AllBut(file + 1);
            }
            Trial::AllBut(_) if files > 1 => {
                self.trial = Trial::NoFiles;
                self.halve(0..files);
            }
            Trial::AcceptedAnd(group) => {
                self.halve(group.clone());
                self.put_back_more();
            }
            Trial::AllBut(_) | Trial::NoFiles | Trial::Accepted => return false,
        }
        true
    }

    fn put_back_more(&mut self) {
        if self.trials >= MAX_TRIALS {
            self.doubtful.clear();
        }
        while let Some(group) = self.doubtful.pop() {
            self.trial = Trial::AcceptedAnd(group.clone());
            if !self.refused.contains(&self.selection()) {
                return;
            }
            self.halve(group);
        }
        self.trial = Trial::Accepted;
    }

    fn halve(&mut self, group: Range<usize>) {
        if group.len() > 1 {
            let middle = group.start.midpoint(group.end);
            self.doubtful.extend([group.start..middle, middle..group.end]);
        }
    }
}
