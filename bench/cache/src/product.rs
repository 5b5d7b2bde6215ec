//! The cached value.

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Product {
    id: u64,
    pub version: u64,
    #[serde(skip_serializing_if = "String::is_empty")]
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    price_cents: Option<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reviews: Vec<Review>,
}

#[derive(Serialize, Deserialize)]
struct Review {
    stars: u8,
    text: String,
}

/// Roughly the bytes of a product's JSON.
#[derive(Clone, Copy, PartialEq)]
pub struct Size(pub usize);

impl Size {
    /// Only an id and a version.
    pub const TINY: Self = Self(20);
    /// No reviews. Each adds as much again.
    pub const SMALL: Self = Self(200);
    pub const LARGE: Self = Self(20_000);
    pub const HUGE: Self = Self(5_000_000);

    pub fn label(self) -> String {
        harness::Unit::Bytes.write(self.0 as f64)
    }

    pub fn sample_json(self) -> String {
        serde_json::to_string(&Product::new(100_000, 0, self)).expect("a product is valid JSON")
    }
}

impl Product {
    pub fn new(id: u64, version: u64, size: Size) -> Self {
        if size == Size::TINY {
            return Self {
                id,
                version,
                ..Self::default()
            };
        }
        let review = || Review {
            stars: 4,
            text: "Kept the water out. ".repeat(9),
        };
        Self {
            id,
            version,
            name: format!("Sandbag {id:08}"),
            description: "Woven and filled. ".repeat(6),
            price_cents: Some(1299),
            reviews: (1..size.0 / Size::SMALL.0).map(|_| review()).collect(),
        }
    }
}
