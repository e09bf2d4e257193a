//! How a provider's settings fail.

/// A [`Provider`](super::Provider)'s settings cannot work. The text names the setting and holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ProviderError(pub(super) String);
