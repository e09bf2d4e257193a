//! The `[models]` tables.

use std::collections::BTreeMap;
use std::time::Duration;

use toml::Spanned;

use super::file::{ModelEntry, Name, PricesEntry, RetryEntry, set};
use super::{TeamError, TomlFile};
use crate::model::{DemoModel, Prices, Retry, SharedModel};
use crate::provider::{Format, Provider};

type Entries = BTreeMap<Name, ModelEntry>;
pub(super) type Models<'a> = BTreeMap<&'a Name, SharedModel>;

pub(super) fn check(models: &Entries, source: &TomlFile) -> Result<(), TeamError> {
    for (name, entry) in models {
        if entry.api.0.is_some() && entry.name.is_none() {
            let problem = format!("[models.{name}] needs a name: what its server calls the model");
            return Err(source.error_at(name, problem));
        }
        for price in entry.prices.iter().flat_map(PricesEntry::given) {
            if !(0.0..f64::INFINITY).contains(price.get_ref()) {
                return Err(source.error_at(price, "a price must be a number, 0 or more"));
            }
        }
        let Some(fallback) = &entry.fallback else { continue };
        source.known(fallback, "model", models)?;
        let chain = std::iter::successors(Some(fallback), |at| models.get(*at)?.fallback.as_ref());
        if chain.take(models.len()).any(|later| later == name) {
            return Err(source.error_at(fallback, format!("`{name}` falls back to itself")));
        }
    }
    Ok(())
}

pub(super) fn build<'a>(entries: &'a Entries, source: &TomlFile) -> Result<Models<'a>, TeamError> {
    let mut made = Models::new();
    entries.keys().try_for_each(|name| add(name, entries, source, &mut made))?;
    Ok(made)
}

/// Each is made once, so that it has one set of limits whether it is used or fallen back on.
fn add<'a>(
    name: &'a Name,
    entries: &'a Entries,
    source: &TomlFile,
    made: &mut Models<'a>,
) -> Result<(), TeamError> {
    if made.contains_key(name) {
        return Ok(());
    }
    let (name, entry) = entries.get_key_value(name).expect("it was checked");
    let mut model = entry.build(name, source)?.named(name.get_ref().as_str());
    if let Some(fallback) = &entry.fallback {
        add(fallback, entries, source, made)?;
        model = model.fallback(made[fallback].clone());
    }
    made.insert(name, model);
    Ok(())
}

impl ModelEntry {
    fn build(&self, name: &Name, source: &TomlFile) -> Result<SharedModel, TeamError> {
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

    fn provider(&self, api: Format, name: &Name, source: &TomlFile) -> Result<Provider, TeamError> {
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
    fn given(&self) -> impl Iterator<Item = &Spanned<f64>> {
        [&self.input, &self.output].into_iter().chain(&self.cached_input).chain(&self.cache_write)
    }

    fn build(&self) -> Prices {
        let prices = Prices::per_million(*self.input.get_ref(), *self.output.get_ref());
        let given = |price: &Option<Spanned<f64>>| price.as_ref().map(|price| *price.get_ref());
        let prices = set(prices, given(&self.cached_input), Prices::cached_input);
        set(prices, given(&self.cache_write), Prices::cache_write)
    }
}
