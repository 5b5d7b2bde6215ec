//! The arguments that say what a change to a table invalidates.

use seawall_follow::Rule;

#[derive(clap::Args)]
pub struct Rules {
    /// A row's columns are a key of the cache, such as `products=products:id`
    #[arg(long, global = true, value_name = "CACHE=TABLE:COLUMN[,COLUMN]", value_parser = key)]
    key: Vec<Rule>,
    /// A row makes a tag, such as `pages=products:shop-{shop_id}`. The cache `*` is every cache
    #[arg(long, global = true, value_name = "CACHE=TABLE:TEMPLATE", value_parser = tag)]
    tag: Vec<Rule>,
    /// Any change to the table clears the cache
    #[arg(long, global = true, value_name = "CACHE=TABLE", value_parser = clear)]
    clear: Vec<Rule>,
}

impl Rules {
    pub fn all(&self) -> Vec<Rule> {
        [&self.key[..], &self.tag, &self.clear].concat()
    }
}

type Parsed<T> = Result<T, &'static str>;

fn key(text: &str) -> Parsed<Rule> {
    let (cache, table, columns) = split(text).ok_or("write CACHE=TABLE:COLUMN[,COLUMN]")?;
    Ok(Rule::key(cache, table, columns.split(',').map(str::trim)))
}

fn tag(text: &str) -> Parsed<Rule> {
    let (cache, table, template) = split(text).ok_or("write CACHE=TABLE:TEMPLATE")?;
    Ok(Rule::tag(cache, table, template))
}

fn clear(text: &str) -> Parsed<Rule> {
    let (cache, table) = text.split_once('=').ok_or("write CACHE=TABLE")?;
    Ok(Rule::clear(cache, table))
}

fn split(text: &str) -> Option<(&str, &str, &str)> {
    let (cache, rest) = text.split_once('=')?;
    let (table, rest) = rest.split_once(':')?;
    Some((cache, table, rest))
}
