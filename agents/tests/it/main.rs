//! Tests of models, tools and teams, through their public interfaces.

#[cfg(feature = "mcp")]
mod mcp;
mod model;
#[cfg(feature = "providers")]
mod provider;
#[cfg(feature = "team-file")]
mod team;
mod tool;
#[cfg(feature = "workspace")]
mod workspace;
