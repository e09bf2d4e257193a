//! The rules, driven through their public interface with no I/O.

mod approvals;
mod background;
mod budgets;
mod compaction;
mod harness;
mod helpers;
mod inbox;
mod outside_calls;
mod plan_command;
mod plan_model;
mod plan_order;
mod plan_restart;
mod plan_review;
mod replies;
mod steps;
mod stored;
