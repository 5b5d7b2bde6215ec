//! Has `cargo test` compile the Rust in the README and in `docs/`, and run each example that has a
//! `main`.

macro_rules! pages {
    ($($name:ident: $path:literal,)+) => {
        $(#[cfg(doctest)]
        #[doc = include_str!(concat!("../", $path))]
        mod $name {})+

        /// The pages whose Rust is compiled.
        pub const PAGES: &[&str] = &[$($path),+];
    };
}

pages! {
    readme: "README.md",
    readme_zh: "README.zh-CN.md",
    cache: "docs/cache.md",
    follow: "docs/follow.md",
    gates: "docs/gates.md",
    guide: "docs/guide.md",
    locks: "docs/locks.md",
    monitoring: "docs/monitoring.md",
    outbox: "docs/outbox.md",
    recipes: "docs/recipes.md",
    redis: "docs/redis.md",
    testing: "docs/testing.md",
}
