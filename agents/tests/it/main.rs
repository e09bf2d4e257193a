//! Tests of models, tools and teams, through their public interfaces.

#[cfg(feature = "mcp")]
mod mcp;
#[cfg(feature = "team-file")]
mod team;
#[cfg(feature = "workspace")]
mod workspace;
