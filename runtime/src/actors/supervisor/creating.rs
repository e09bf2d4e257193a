//! Starting a tree that is not stored yet.

use actix::{Context, Handler};
use oda_chat::{Access, Action, ChatId, IdempotencyKey, Opening, Output, Text, Tree};

use super::Supervisor;
use crate::Error;
use crate::actors::messages;
use crate::call::{Answer, Responder, respond};
use crate::ledger::Ledger;
use crate::recovery::Fork;

/// A chat to create.
pub(crate) struct Create {
    pub(crate) id: ChatId,
    /// Its name among its owner's chats.
    pub(crate) key: Option<Text>,
    pub(crate) seed: Seed,
    /// The creating call and its idempotency key, if it had one.
    pub(crate) origin: Option<(Action, IdempotencyKey)>,
}

pub(crate) enum Seed {
    New(Opening, Option<Access>),
    Fork(Box<Fork>),
}

pub(in crate::actors) struct Start(
    pub(in crate::actors) Box<Create>,
    pub(in crate::actors) Responder,
);

messages!(Start);

impl Handler<Start> for Supervisor {
    type Result = ();

    fn handle(&mut self, Start(create, responder): Start, _: &mut Context<Self>) {
        self.check_lease();
        let Create { id, key, seed, origin } = *create;
        let (env, mut first) = (self.shard.shared.env(), Output::default());
        let ledger = match seed {
            _ if env.draining => return respond(responder, Err(Error::shutting_down())),
            Seed::New(opening, access) => match Tree::open(id, opening, access, env, &mut first) {
                Ok(tree) => Ledger::create(tree, key, None),
                Err(refusal) => return respond(responder, Err(refusal.into())),
            },
            Seed::Fork(fork) => {
                let Fork { from, state, records, blobs } = *fork;
                Ledger::create(
                    Tree::fork(state, from, env, &mut first),
                    key,
                    Some((records, blobs)),
                )
            }
        };
        self.adopt(ledger).run(id, Some(responder), |tree, env, out| {
            out.records.append(&mut first.records);
            if let Some((action, key)) = origin {
                tree.act(id, action, Some(key), env, out)?;
            }
            Ok(Answer::Done(None))
        });
    }
}
