//! The `[models]` tables.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::check::known;
use super::file::{Name, set};
use super::source::Source;
use super::{Team, TeamError};
use crate::model::{DemoModel, Prices, Retry, SharedModel};
use crate::provider::format::FORMATS;
use crate::provider::{Format, Provider, ReasoningField};

pub(super) const DEMO: &str = "demo";

/// A wire format, or none for the demo model.
#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct ApiEntry(pub(super) Option<Format>);

impl TryFrom<String> for ApiEntry {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let names = FORMATS.map(Format::name).join(", ");
        let unknown = |_| format!("unknown api `{text}`. The apis are: {names}, {DEMO}");
        (text != DEMO).then(|| text.parse().map_err(unknown)).transpose().map(Self)
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ModelEntry {
    pub(super) api: ApiEntry,
    pub(super) name: Option<String>,
    pub(super) base_url: Option<Spanned<String>>,
    pub(super) api_key_env: Option<Name>,
    proxy: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    headers_env: BTreeMap<String, Name>,
    #[serde(default)]
    body: BTreeMap<String, serde_json::Value>,
    max_output_tokens: Option<NonZeroU64>,
    temperature: Option<f64>,
    reasoning_effort: Option<String>,
    reasoning_field: Option<ReasoningField>,
    images: Option<bool>,
    pdfs: Option<bool>,
    context_tokens: Option<NonZeroU64>,
    concurrent_requests: Option<u32>,
    requests_per_minute: Option<u32>,
    tokens_per_minute: Option<u64>,
    #[serde(default)]
    retry: RetryEntry,
    prices: Option<PricesEntry>,
    fallback: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct RetryEntry {
    attempts: Option<NonZeroU32>,
    first_delay_ms: Option<u32>,
    max_delay_ms: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PricesEntry {
    input: Spanned<f64>,
    cached_input: Option<Spanned<f64>>,
    cache_write: Option<Spanned<f64>>,
    output: Spanned<f64>,
}

impl Team {
    pub(super) fn check_models(&self) -> Result<(), TeamError> {
        let (models, source) = (&self.file.models, &self.source);
        for (name, entry) in models {
            if entry.api.0.is_some() && entry.name.is_none() {
                let problem =
                    format!("[models.{name}] needs a name: what its server calls the model");
                return Err(source.error_at(name, problem));
            }
            let prices = entry.prices.iter().flat_map(|prices| {
                [&prices.input, &prices.output]
                    .into_iter()
                    .chain(&prices.cached_input)
                    .chain(&prices.cache_write)
            });
            for price in prices {
                if !(0.0..f64::INFINITY).contains(price.get_ref()) {
                    return Err(source.error_at(price, "a price must be a number, 0 or more"));
                }
            }
            let Some(fallback) = &entry.fallback else { continue };
            known(fallback, "model", models, source)?;
            let chain =
                std::iter::successors(Some(fallback), |at| models.get(*at)?.fallback.as_ref());
            if chain.take(models.len()).any(|later| later == name) {
                return Err(source.error_at(fallback, format!("`{name}` falls back to itself")));
            }
        }
        Ok(())
    }

    pub(super) fn models(&self) -> Result<BTreeMap<&Name, SharedModel>, TeamError> {
        let mut made = BTreeMap::new();
        for name in self.file.models.keys() {
            self.shared_model(name, &mut made).map(drop)?;
        }
        Ok(made)
    }

    /// Each is made once, so that it has one set of limits whether it is used or fallen back on.
    fn shared_model<'a>(
        &'a self,
        name: &Name,
        made: &mut BTreeMap<&'a Name, SharedModel>,
    ) -> Result<SharedModel, TeamError> {
        if let Some(model) = made.get(name) {
            return Ok(model.clone());
        }
        let (name, entry) = self.file.models.get_key_value(name).expect("it was checked");
        let model = match &self.make_model {
            Some(make) => make(name.get_ref()),
            None => {
                let fallback = entry.fallback.as_ref().map(|other| self.shared_model(other, made));
                set(entry.build(name, &self.source)?, fallback.transpose()?, SharedModel::fallback)
            }
        };
        let model = model.named(name.get_ref().as_str());
        made.insert(name, model.clone());
        Ok(model)
    }
}

impl ModelEntry {
    fn build(&self, name: &Name, source: &Source) -> Result<SharedModel, TeamError> {
        let mut model = match self.api.0 {
            Some(api) => SharedModel::new(self.provider(api, name, source)?),
            None => SharedModel::new(DemoModel),
        };
        model = set(model, self.context_tokens.map(u64::from), SharedModel::context_tokens);
        model = set(model, self.concurrent_requests, SharedModel::concurrent_requests);
        model = set(model, self.requests_per_minute, SharedModel::requests_per_minute);
        model = set(model, self.tokens_per_minute, SharedModel::tokens_per_minute);
        model = set(model, self.prices.as_ref().map(PricesEntry::build), SharedModel::prices);
        Ok(model.retry(self.retry.build()))
    }

    fn provider(&self, api: Format, name: &Name, source: &Source) -> Result<Provider, TeamError> {
        let key = self.api_key_env.as_ref();
        let key = key.map(|variable| source.secret(variable, &format!("the key for {name}")));
        let mut provider = Provider::new(api, self.name.clone().unwrap_or_default());
        provider = set(provider, key.transpose()?, Provider::api_key);
        if let Some(url) = &self.base_url {
            provider = provider.base_url(url.get_ref());
            provider.check_base_url().map_err(|error| source.error_at(url, error))?;
        }
        provider = set(provider, self.proxy.as_ref(), Provider::proxy);
        provider =
            set(provider, self.max_output_tokens.map(u64::from), Provider::max_output_tokens);
        provider = set(provider, self.temperature, Provider::temperature);
        provider = set(provider, self.reasoning_effort.as_ref(), Provider::reasoning_effort);
        provider = set(provider, self.reasoning_field, Provider::reasoning_field);
        provider = set(provider, self.images, Provider::images);
        provider = set(provider, self.pdfs, Provider::pdfs);
        for (header, value) in source.headers(&self.headers, &self.headers_env, name)? {
            provider = provider.header(header, value);
        }
        for (field, value) in &self.body {
            provider = provider.body_field(field, value.clone());
        }
        provider.check().map_err(|error| source.error_at(name, error))?;
        Ok(provider)
    }
}

impl RetryEntry {
    fn build(&self) -> Retry {
        let duration = |ms: u32| Duration::from_millis(ms.into());
        let usual = Retry::default();
        let attempts = self.attempts.map_or(usual.attempts, u32::from);
        Retry::new(attempts, self.first_delay_ms.map_or(usual.first_delay, duration))
            .max_delay(self.max_delay_ms.map_or(usual.max_delay, duration))
    }
}

impl PricesEntry {
    fn build(&self) -> Prices {
        let prices = Prices::per_million(*self.input.get_ref(), *self.output.get_ref());
        let given = |price: &Option<Spanned<f64>>| price.as_ref().map(|price| *price.get_ref());
        let prices = set(prices, given(&self.cached_input), Prices::cached_input);
        set(prices, given(&self.cache_write), Prices::cache_write)
    }
}
