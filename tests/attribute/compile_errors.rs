//! Misuse is a compile error that names the cause and points at it.
//!
//! One `cargo check` covers every case. Only the position and our own words are compared, so that
//! the test holds on any compiler version.

use std::{fs, path::Path, process::Command};

/// One line of code, with `^` before the place of the error, and a part of the message.
const CASES: &[(&str, &str)] = &[
    (r#"#[rate_limit(^"10/3 months")] fn f() -> R { Ok(()) }"#, "a month has no fixed length"),
    (r#"#[rate_limit(^"1,5/s")] fn f<T>() -> R { Ok(()) }"#, "the comma is ambiguous"),
    (r#"#[rate_limit(^"1e11/s")] fn f() -> R { Ok(()) }"#, "the highest rate"),
    (r#"#[rate_limit(^"1m/h", algorithm = SlidingLog)] fn f() -> R { Ok(()) }"#, "65,536"),
    (r#"#[rate_limit(^"0/s", wait)] fn f() {}"#, "never grants"),
    (r#"#[rate_limit(^10/s)] fn f() -> R { Ok(()) }"#, "a quota in quotes"),
    (r#"^#[rate_limit] fn f() -> R { Ok(()) }"#, "give a quota"),
    (r#"#[rate_limit("1/s")] fn ^f() {}"#, "return `Result<_, E>`"),
    (r#"#[rate_limit("1/s", wait, cost = 2)] fn ^f() {}"#, "return `Result<_, E>`"),
    (r#"#[rate_limit("1/s")] fn f() -> ^u8 { 0 }"#, "cannot return a refusal as `u8`"),
    (r#"#[rate_limit("1/s")] async fn f() -> ^impl Sized {}"#, "return `Result<_, E>`"),
    (r#"#[rate_limit("1/s")] fn f() -> ^Result<(), u8> { Ok(()) }"#, "From<Denied>"),
    (r#"#[rate_limit("1/s", key = ^x)] fn f(x: f32) -> R { Ok(()) }"#, "Hash"),
    (r#"#[rate_limit("1/s", ^burst = 2)] fn f() -> R { Ok(()) }"#, "unknown option"),
    (r#"#[rate_limit("1/s", algorithm = ^Gcra)] fn f() -> R { Ok(()) }"#, "unknown algorithm"),
    (r#"#[rate_limit("1/s", wait, ^wait)] fn f() {}"#, "given twice"),
    (r#"#[rate_limit("1/s", ^max_keys = 9)] fn f() -> R { Ok(()) }"#, "needs `key`"),
    (r#"#[rate_limit("1/s", ^limiter = L)] fn f() -> R { Ok(()) }"#, "one or the other"),
    (r#"#[rate_limit("1/s")] ^const fn f() -> R { Ok(()) }"#, "`const fn`"),
    (r#"^#[rate_limit("1/s")] struct S;"#, "function or method with a body"),
];

#[test]
fn misuse_is_reported_at_its_cause() {
    let root = env!("CARGO_MANIFEST_DIR");
    let project = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compile-errors");
    let manifest = format!(
        "[package]\nname = 'misuse'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]\n\
         [dependencies]\ntidegate = {{ path = '{root}', features = ['macros'] }}\n"
    );
    // Each case is alone on a line, which is number 2 * case + 2.
    let module = |(case, (code, _)): (usize, &(&str, &str))| {
        format!("mod case{case} {{ use super::*;\n{} }}\n", code.replace('^', ""))
    };
    let modules: String = CASES.iter().enumerate().map(module).collect();
    let source = modules + "use tidegate::rate_limit; type R = Result<(), tidegate::Denied>;";
    fs::create_dir_all(&project).unwrap();
    fs::write(project.join("Cargo.toml"), manifest).unwrap();
    fs::write(project.join("lib.rs"), source).unwrap();
    fs::copy(Path::new(root).join("Cargo.lock"), project.join("Cargo.lock")).unwrap();

    let output = Command::new(env!("CARGO"))
        .args([
            "check",
            "--offline",
            "--message-format=short",
            "--color=never",
            "--target-dir=target",
        ])
        .current_dir(&project)
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stderr);
    for (case, (code, message)) in CASES.iter().enumerate() {
        let place = format!("lib.rs:{}:{}: error", 2 * case + 2, code.find('^').unwrap() + 1);
        let is_reported = |line: &str| line.starts_with(&place) && line.contains(message);
        assert!(report.lines().any(is_reported), "{code}\nexpected at {place}, in:\n{report}");
    }
}
