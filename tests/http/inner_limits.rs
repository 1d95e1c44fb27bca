//! What the inner service says about its own limits stays visible.

use axum::Router;
use axum::response::AppendHeaders;
use http::Response;
use tidegate::http::Dialect;

use crate::support::*;

/// The response of a layer that has 19 left, around a service that answers with `headers`.
async fn around(dialect: Dialect, headers: &[(&'static str, &'static str)]) -> Response<String> {
    let headers = AppendHeaders(headers.to_vec());
    let app = Router::new().fallback(async move || headers);
    call(&app.layer(global("20/s").dialect(dialect)), "/", &[]).await
}

#[tokio::test]
async fn an_inner_list_keeps_its_limits_and_gains_the_layers() {
    let policy = ("ratelimit-policy", r#""burst";q=100, "daily";q=5"#);
    for limits in [&[r#""burst";a=90, "daily";a=0"#][..], &[r#""burst";a=90"#, r#""daily";a=0,"#]] {
        let headers: Vec<_> =
            limits.iter().map(|line| ("ratelimit", *line)).chain([policy]).collect();
        let response = around(Dialect::Draft12, &headers).await;
        let limits = r#""burst";a=90, "daily";a=0, "default";a=19;w=1"#;
        assert_eq!(header(&response, "ratelimit"), Some(limits));
        let policies = r#""burst";q=100, "daily";q=5, "default";q=20;w=1"#;
        assert_eq!(header(&response, "ratelimit-policy"), Some(policies));
    }
}

#[tokio::test]
async fn a_tighter_inner_limit_is_left_alone_in_any_syntax() {
    for (dialect, name, value) in [
        (Dialect::Draft12, "ratelimit", r#""a;a=99,b"; t=5; r=0"#),
        (Dialect::Draft11, "ratelimit", r#""default";a=3, "other";a=50"#),
        (Dialect::Draft12, "ratelimit", "limit=100, remaining=0, reset=5"),
        (Dialect::XRateLimit, "x-ratelimit-remaining", "90, 0"),
        (Dialect::Draft6, "ratelimit-remaining", "90,0"),
    ] {
        assert_eq!(header(&around(dialect, &[(name, value)]).await, name), Some(value));
    }
}

#[tokio::test]
async fn a_looser_inner_limit_that_cannot_stand_beside_the_layers_is_replaced() {
    for (inner, outer) in [
        ("limit=100, remaining=90, reset=5", r#""default";a=19;w=1"#),
        (r#""default";a=90, "b";a=0"#, r#""b";a=0, "default";a=19;w=1"#),
    ] {
        let response = around(Dialect::Draft12, &[("ratelimit", inner)]).await;
        assert_eq!(header(&response, "ratelimit"), Some(outer));
    }
}

#[tokio::test]
async fn a_handlers_resource_exhausted_is_not_contradicted() {
    for (code, is_described) in [("8", false), ("5", true)] {
        let response = around(Dialect::Draft12, &[("grpc-status", code)]).await;
        assert_eq!(header(&response, "ratelimit").is_some(), is_described);
    }
}
