//! The `[models]` tables, and the short form that a command line gives.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::check::known;
use super::file::{Name, unplaced};
use super::source::Source;
use super::{Team, TeamError};
use crate::model::{DemoModel, Prices, Retry, SharedModel};
use crate::provider::{Api, Provider, ReasoningField};

const DEMO: &str = "demo";

/// A model as a command line names it.
#[derive(Clone)]
pub struct ModelSpec {
    api: Option<Api>,
    name: String,
    base_url: Option<String>,
}

impl std::fmt::Debug for ModelSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ModelSpec").field("name", &self.name).finish_non_exhaustive()
    }
}

impl ModelSpec {
    /// Reads `openai:NAME`, `openai-responses:NAME`, `anthropic:NAME` or `demo`. The key is that of
    /// `OPENAI_API_KEY` or `ANTHROPIC_API_KEY`, which only the vendor's own server requires.
    pub fn new(spec: &str, base_url: Option<&str>) -> Result<Self, TeamError> {
        let named = spec.split_once(':').filter(|(_, name)| !name.trim().is_empty());
        let (api, name) = match named.map(|(api, name)| (api.parse(), name)) {
            Some((Ok(api), name)) => (Some(api), name),
            None if spec == DEMO => (None, DEMO),
            _ => {
                return Err(Source::default().error(format!(
                    "{spec:?} is not a model. Give openai:NAME, openai-responses:NAME, \
                     anthropic:NAME or demo"
                )));
            }
        };
        Ok(Self { api, name: name.to_owned(), base_url: base_url.map(str::to_owned) })
    }

    pub(super) fn into_entry(self) -> (Name, ModelEntry) {
        let is_set = |name: &&str| std::env::var(name).is_ok_and(|key| !key.trim().is_empty());
        let entry = ModelEntry {
            api: ApiEntry(self.api),
            name: Some(self.name.clone()),
            base_url: self.base_url,
            api_key_env: self.api.map(Api::key_variable).filter(is_set).map(unplaced),
            ..ModelEntry::default()
        };
        (unplaced(self.name), entry)
    }
}

/// A wire format, or none for the demo model.
#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
struct ApiEntry(Option<Api>);

impl TryFrom<String> for ApiEntry {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let names = Api::ALL.map(Api::name).join(", ");
        let unknown = |_| format!("unknown api `{text}`. The apis are: {names}, {DEMO}");
        (text != DEMO).then(|| text.parse().map_err(unknown)).transpose().map(Self)
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ModelEntry {
    api: ApiEntry,
    name: Option<String>,
    base_url: Option<String>,
    api_key_env: Option<Name>,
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
    output: Spanned<f64>,
}

/// Applies a builder's `set` if there is a value for it.
pub(super) fn set<B, T>(builder: B, value: Option<T>, set: impl FnOnce(B, T) -> B) -> B {
    match value {
        Some(value) => set(builder, value),
        None => builder,
    }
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
                [&prices.input, &prices.output].into_iter().chain(&prices.cached_input)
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
            self.model(name, &mut made)?;
        }
        Ok(made)
    }

    /// Each is made once, so that it has one set of limits whether it is used or fallen back on.
    fn model<'a>(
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
                let fallback = entry.fallback.as_ref().map(|other| self.model(other, made));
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

    fn provider(&self, api: Api, name: &Name, source: &Source) -> Result<Provider, TeamError> {
        let key = self.api_key_env.as_ref();
        let key = key.map(|variable| source.secret(variable, &format!("the key for {name}")));
        let mut provider = Provider::new(api, self.name.clone().unwrap_or_default());
        provider = set(provider, key.transpose()?, Provider::api_key);
        provider = set(provider, self.base_url.as_ref(), Provider::base_url);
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
        set(prices, self.cached_input.as_ref().map(|price| *price.get_ref()), Prices::cached_input)
    }
}
