//! What a model's replies cost.

use oda_chat::Usage;

/// What a million tokens cost, in any one currency.
#[derive(Debug, Clone, Copy, PartialEq)]
#[must_use]
pub struct Prices {
    input: f64,
    cached_input: f64,
    cache_write: f64,
    output: f64,
}

impl Prices {
    /// The prices of tokens read and of tokens written.
    pub fn per_million(input: f64, output: f64) -> Self {
        Self { input, cached_input: input, cache_write: input * 1.25, output }
    }

    /// Sets the price of tokens read from the provider's cache. The default is that of others.
    pub fn cached_input(mut self, price: f64) -> Self {
        self.cached_input = price;
        self
    }

    /// Sets the price of tokens written to the provider's cache, where it counts them apart. The
    /// default is a quarter more than plain input.
    pub fn cache_write(mut self, price: f64) -> Self {
        self.cache_write = price;
        self
    }

    pub(super) fn cost_micros(&self, usage: &Usage, cache_written_tokens: u64) -> u64 {
        let cached = usage.cached_tokens.min(usage.input_tokens);
        let written = cache_written_tokens.min(usage.input_tokens - cached);
        let micros = (usage.input_tokens - cached - written) as f64 * self.input
            + cached as f64 * self.cached_input
            + written as f64 * self.cache_write
            + usage.output_tokens as f64 * self.output;
        micros.round() as u64
    }
}
