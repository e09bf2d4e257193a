//! Tests of models, tools and teams, through their public interfaces.

#[cfg(feature = "workspace")]
mod workspace;
