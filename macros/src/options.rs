//! The attribute's arguments.

use proc_macro2::Span;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, LitStr, Result, Token};

const ALGORITHMS: [&str; 6] =
    ["TokenBucket", "LeakyBucket", "SmoothLimiter", "FixedWindow", "SlidingWindow", "SlidingLog"];

/// Where the permits come from.
pub enum Source {
    /// A limiter that belongs to the function.
    Own { quota: LitStr, algorithm: Ident, max_keys: Option<Expr> },
    /// An expression that names an existing limiter.
    Shared(Expr),
}

pub struct Options {
    pub source: Source,
    pub key: Option<Expr>,
    pub cost: Option<Expr>,
    /// Where `wait` was written, if it was.
    pub wait: Option<Span>,
    pub timeout: Option<Expr>,
}

impl Options {
    /// Whether no call can be refused, so that the function may return anything.
    pub fn always_grants(&self) -> bool {
        let waits_for_ever = self.wait.is_some() && self.timeout.is_none();
        waits_for_ever && self.cost.is_none() && matches!(self.source, Source::Own { .. })
    }
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let quota: Option<LitStr> = input.parse()?;
        let (mut limiter, mut key, mut cost, mut max_keys) = (None, None, None, None);
        let (mut algorithm, mut wait, mut timeout) = (None::<Ident>, None, None);
        let mut seen = Vec::new();
        while !input.is_empty() {
            if quota.is_some() || !seen.is_empty() {
                input.parse::<Token![,]>()?;
                if input.is_empty() {
                    break;
                }
            }
            let name: Ident = input.parse().map_err(|error| {
                Error::new(
                    error.span(),
                    "expected a quota in quotes, such as \"10/s\", then options",
                )
            })?;
            if seen.contains(&name) {
                return Err(Error::new(name.span(), format!("`{name}` is given twice")));
            }
            match name.to_string().as_str() {
                "limiter" => limiter = Some(value(input)?),
                "key" => key = Some(value(input)?),
                "cost" => cost = Some(value(input)?),
                "max_keys" => max_keys = Some(value(input)?),
                "algorithm" => algorithm = Some(value(input)?),
                "wait" => {
                    wait = Some(name.span());
                    timeout = input.peek(Token![=]).then(|| value(input)).transpose()?;
                }
                _ => {
                    let known = "key, cost, algorithm, max_keys, wait or limiter";
                    return Err(Error::new(name.span(), format!("unknown option; use {known}")));
                }
            }
            seen.push(name);
        }

        let forbid = |option: &str, why: &str| match seen.iter().find(|name| *name == option) {
            Some(name) => Err(Error::new(name.span(), format!("`{option}` {why}"))),
            None => Ok(()),
        };
        let source = match (quota, limiter) {
            (Some(quota), _) => {
                forbid("limiter", "brings its own quota; give one or the other")?;
                if key.is_none() {
                    forbid("max_keys", "needs `key`")?;
                }
                let algorithm = algorithm.unwrap_or(Ident::new(ALGORITHMS[0], Span::call_site()));
                if !ALGORITHMS.iter().any(|known| algorithm == known) {
                    let message = format!("unknown algorithm; use {}", ALGORITHMS.join(", "));
                    return Err(Error::new(algorithm.span(), message));
                }
                Source::Own { quota, algorithm, max_keys }
            }
            (None, Some(limiter)) => {
                forbid("algorithm", "is chosen where the shared limiter is built")?;
                forbid("max_keys", "is chosen where the shared limiter is built")?;
                Source::Shared(limiter)
            }
            (None, None) => {
                return Err(input.error("give a quota, such as \"10/s\", or `limiter = NAME`"));
            }
        };
        Ok(Self { source, key, cost, wait, timeout })
    }
}

fn value<T: Parse>(input: ParseStream<'_>) -> Result<T> {
    input.parse::<Token![=]>()?;
    input.parse()
}
