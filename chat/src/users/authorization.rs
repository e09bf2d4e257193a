//! Who may do what. Every read and write of a chat is checked here.

use crate::{Error, ErrorKind};

/// What a user wants to do with a chat.
#[derive(Debug, Clone, Copy)]
pub enum Right<'a> {
    /// Read it, write to it, fork it or delete it.
    Use,
    /// Answer one of its requests.
    Decide {
        /// The user whose decision it is.
        decider: &'a str,
    },
}

/// Checks that `user` has `right` in a chat of `owner`. No user means the host, which has them all.
///
/// A refusal is the same as for a chat or request that does not exist, unless the user can see it.
pub fn authorize(user: Option<&str>, owner: &str, right: Right<'_>) -> Result<(), Error> {
    let Some(user) = user else { return Ok(()) };
    match right {
        Right::Use if user == owner => Ok(()),
        Right::Use => Err(Error::no_such_chat()),
        Right::Decide { decider } if user == decider => Ok(()),
        Right::Decide { .. } if user == owner => {
            Err(ErrorKind::Forbidden.because("This request is someone else's to decide."))
        }
        Right::Decide { .. } => Err(Error::no_such_request()),
    }
}
