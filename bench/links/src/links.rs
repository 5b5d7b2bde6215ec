use std::io::{BufWriter, Write};

use fastrand::Rng;
use tempfile::NamedTempFile;

const WORDS: [&str; 10] = [
    "spring", "harbour", "guide", "report", "launch", "notes", "price", "event", "team", "review",
];

/// Made-up links, and a CSV file of them.
pub struct Links {
    pub slugs: Vec<String>,
    pub file: NamedTempFile,
}

impl Links {
    pub fn generate(count: usize) -> Self {
        let mut random = Rng::new();
        let slugs: Vec<String> = (0..count).map(|_| slug(&mut random)).collect();
        let file = NamedTempFile::new().unwrap();
        let mut csv = BufWriter::new(file.as_file());
        writeln!(csv, "slug,target,title,group,created_at,visits").unwrap();
        for (number, slug) in slugs.iter().enumerate() {
            let [a, b, c] = [(); 3].map(|()| WORDS[random.usize(..WORDS.len())]);
            let (site, group, day) = (random.u32(..5000), random.u32(..50), random.u32(1..29));
            writeln!(
                csv,
                "{slug},https://www.site{site}.example/{a}/{b}-{number}?utm_source={c},\
                 The {a} {b} {c},group-{group},2024-03-{day:02} 10:20:30,{}",
                random.u32(..1000)
            )
            .unwrap();
        }
        csv.into_inner().unwrap();
        Self { slugs, file }
    }
}

pub fn slug(random: &mut Rng) -> String {
    (0..11).map(|_| random.alphanumeric()).collect()
}
