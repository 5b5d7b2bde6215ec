//! The cached value.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Product {
    pub id: u64,
    pub version: u64,
    name: String,
    description: String,
    price_cents: u32,
    reviews: Vec<Review>,
}

#[derive(Serialize, Deserialize)]
struct Review {
    stars: u8,
    text: String,
}

#[derive(Clone, Copy)]
pub enum Size {
    /// About 200 bytes of JSON.
    Small,
    /// About 20 kB of JSON.
    Large,
}

impl Size {
    pub fn label(self) -> &'static str {
        match self {
            Self::Small => "200 B",
            Self::Large => "20 kB",
        }
    }

    pub fn json_bytes(self) -> usize {
        Product::new(100_000, 0, self).to_json().len()
    }
}

impl Product {
    pub fn new(id: u64, version: u64, size: Size) -> Self {
        let reviews = match size {
            Size::Small => 0,
            Size::Large => 100,
        };
        let review = || Review {
            stars: 4,
            text: "Kept the water out. ".repeat(9),
        };
        Self {
            id,
            version,
            name: format!("Sandbag {id:08}"),
            description: "Woven and filled. ".repeat(6),
            price_cents: 1299,
            reviews: (0..reviews).map(|_| review()).collect(),
        }
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a product is valid JSON")
    }
}
