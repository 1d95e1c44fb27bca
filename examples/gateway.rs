//! An API gateway with a limit per address, plans for API keys, a global cap, a settled route, a
//! login that counts failures and a throttled download. `gateway.toml` has its settings.
//!
//! `cargo run --features axum,redis,serde --example gateway -- [--redis redis://127.0.0.1]`

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use axum::routing::{get, post};
use axum::{Extension, Router, body::Body, http::StatusCode, http::request::Parts};
use clap::Parser;
use tidegate::http::{ClientIp, Key, RateLimitLayer};
use tidegate::redis::{Limit, RedisLimiter, Store};
use tidegate::{ConfigError, Quota, SlidingLog, ThrottledStream, TokenBucket};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type SetPlan = Box<dyn Fn(&str, Quota) -> std::result::Result<(), ConfigError> + Send>;

#[derive(Parser)]
struct Args {
    /// The address to serve on.
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: String,
    /// The file of limits, plans and keys.
    #[arg(long, default_value = "examples/gateway.toml")]
    config: String,
    /// Share the limits with other gateways through the Redis at this URL.
    #[arg(long)]
    redis: Option<String>,
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    trusted_proxies: String,
    per_ip: Quota,
    global: Quota,
    failed_logins: Quota,
    download: Quota,
    plans: BTreeMap<String, Quota>,
    /// The plan of each API key.
    keys: BTreeMap<String, String>,
}

impl Config {
    fn parse(text: &str) -> Result<Self> {
        let config: Self = toml::from_str(text)?;
        match config.keys.values().find(|plan| !config.plans.contains_key(*plan)) {
            Some(plan) => {
                Err(format!("a key is on the plan {plan:?}, which is not defined").into())
            }
            None => Ok(config),
        }
    }
}

/// The layers for addresses, API keys, logins and everyone. Only this differs under Redis.
fn layers(
    config: &Config,
    store: Option<Store>,
    key: Key<String>,
) -> Result<([RateLimitLayer; 4], SetPlan)> {
    let client_ip = ClientIp::new().trust(&config.trusted_proxies)?;
    let (ip, login) = (Key::ip(client_ip.clone()), Key::ip(client_ip));
    let no_plan = Quota::per_second(0);
    let Some(store) = store else {
        let plans = Arc::new(TokenBucket::builder(no_plan).adjustable().keyed::<str>().build()?);
        let layers = [
            RateLimitLayer::keyed(
                TokenBucket::builder(config.per_ip).keyed::<IpAddr>().build()?,
                ip,
            ),
            RateLimitLayer::keyed(plans.clone(), key),
            RateLimitLayer::keyed(
                SlidingLog::builder(config.failed_logins).keyed::<IpAddr>().build()?,
                login,
            ),
            RateLimitLayer::new(TokenBucket::builder(config.global).sharded().build()?),
        ];
        return Ok((layers, Box::new(move |name, quota| plans.set_plan(name, quota))));
    };
    let shared = |name, limit| RedisLimiter::builder(&store, name, limit).build();
    let plans = shared("plan", Limit::token_bucket(no_plan))?;
    let layers = [
        RateLimitLayer::keyed(shared("ip", Limit::token_bucket(config.per_ip))?, ip),
        RateLimitLayer::keyed(plans.clone(), key),
        RateLimitLayer::keyed(shared("login", Limit::sliding_log(config.failed_logins))?, login),
        RateLimitLayer::new(shared("global", Limit::token_bucket(config.global))?),
    ];
    Ok((layers, Box::new(move |name, quota| plans.set_plan(name, quota))))
}

static KEYS: RwLock<BTreeMap<String, String>> = RwLock::new(BTreeMap::new());

/// The request's API key and its plan, if the key is known.
fn account(request: &Parts) -> Option<(&str, String)> {
    let key = request.headers.get("x-api-key")?.to_str().ok()?;
    Some((key, KEYS.read().ok()?.get(key)?.clone()))
}

fn load_plans(text: &str, set_plan: &SetPlan) -> Result<()> {
    let config = Config::parse(text)?;
    config.plans.iter().try_for_each(|(name, quota)| set_plan(name, *quota))?;
    *KEYS.write()? = config.keys;
    Ok(())
}

fn watch(path: &str, mut loaded: String, set_plan: &SetPlan) {
    loop {
        std::thread::sleep(Duration::from_secs(1));
        if let Some(text) = std::fs::read_to_string(path).ok().filter(|text| *text != loaded) {
            match load_plans(&text, set_plan) {
                Ok(()) => println!("reloaded {path}"),
                Err(error) => eprintln!("cannot reload {path}: {error}"),
            }
            loaded = text;
        }
    }
}

#[derive(Clone)]
struct TokensUsed(u64);

/// Stands in for a language model, which writes one token for each word that it is sent.
async fn complete(prompt: String) -> (Extension<TokensUsed>, String) {
    (Extension(TokensUsed(prompt.split_whitespace().count() as u64)), prompt)
}

async fn login(password: String) -> StatusCode {
    if password == "open sesame" { StatusCode::OK } else { StatusCode::UNAUTHORIZED }
}

/// One mebibyte, at the pace of `quota`.
fn download(quota: Quota) -> Body {
    let chunks = futures_util::stream::iter([&[0_u8; 4096][..]; 256]);
    Body::from_stream(ThrottledStream::weighted(chunks, TokenBucket::new(quota), |chunk| {
        chunk.len() as u64
    }))
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let text =
        std::fs::read_to_string(&args.config).map_err(|e| format!("{}: {e}", args.config))?;
    let config = Config::parse(&text)?;
    let store = args.redis.as_deref().map(Store::open).transpose()?;
    let key = Key::from_fn("a known `x-api-key`", |request| Some(account(request)?.0.to_owned()));
    let ([per_ip, per_key, failures, global], set_plan) = layers(&config, store, key)?;
    load_plans(&text, &set_plan)?;
    std::thread::spawn(move || watch(&args.config, text, &set_plan));

    let per_key = per_key.name("plan")?.plan(|request| Some(account(request)?.1));
    let estimated = (per_key.clone().cost(|_| 500))
        .settle(|response| Some(response.extensions.get().map_or(0, |&TokensUsed(used)| used)));
    let failures = failures.name("login")?.settle(|response| Some((response.status == 401).into()));
    let app = Router::new()
        .route("/search", get(async || "results\n").layer(per_key))
        .route("/complete", post(complete).layer(estimated))
        .route("/login", post(login).layer(failures))
        .route("/download", get(async move || download(config.download)))
        .layer(global.name("global")?)
        .layer(per_ip.name("ip")?);

    let listener = tokio::net::TcpListener::bind(&args.listen).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
