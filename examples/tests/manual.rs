//! The manual's pages hang together.

use std::fs;
use std::path::{Path, PathBuf};

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let entries = [root, &root.join("docs")].map(|folder| folder.read_dir().unwrap());
    let paths = entries.into_iter().flatten().map(|e| e.unwrap().path());
    let pages = paths.filter(|path| path.extension().is_some_and(|e| e == "md"));
    pages
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

#[test]
fn every_page_with_rust_is_compiled() {
    for (path, text) in pages() {
        let is_compiled = examples::PAGES.iter().any(|page| path.ends_with(page));
        assert_eq!(text.contains("```rust"), is_compiled, "{path:?}");
    }
}

#[test]
fn every_recipe_is_a_program_that_runs() {
    for recipe in include_str!("../../docs/recipes.md").split("\n## ").skip(1) {
        let title = recipe.lines().next().unwrap();
        // An attribute such as `no_run` would follow the word `rust`.
        let runs = recipe.contains("```rust\n") && recipe.contains("async fn main()");
        assert!(runs, "{title}");
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |line: &str| {
        let title = line
            .strip_prefix('#')?
            .trim_matches(['#', ' '])
            .to_lowercase();
        let kept = title.replace(|c: char| !c.is_alphanumeric() && !"-_ ".contains(c), "");
        Some(kept.replace(' ', "-"))
    };
    let mut broken = Vec::new();
    for (path, text) in pages() {
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let has_section =
                section.is_empty() || text.lines().filter_map(anchor).any(|a| a == section);
            if !(target.exists() && has_section) {
                broken.push(format!("{path:?}: {link}"));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
