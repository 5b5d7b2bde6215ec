//! Where the links that name no domain are published, and how a path names a link.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use url::Url;

use super::{field, sites};

const LONGEST_BASE_PATH: usize = 100;

/// The value of `--public-url`: a scheme, a host and perhaps a path.
#[derive(Debug, Clone)]
pub struct PublicUrl(pub Url);

impl PublicUrl {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let is_bare = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.as_str() == url.origin().ascii_serialization() + url.path()
        };
        let url = Url::parse(text).ok().filter(is_bare).map(Self).ok_or(
            "it must be a scheme, a host and at most a path, such as https://example.org/go",
        )?;
        let path = url.base_path();
        let is_usable = |path: &str| path.len() < LONGEST_BASE_PATH && field::is_slug(path);
        match path.strip_prefix('/').is_none_or(is_usable) {
            true => Ok(url),
            false => Err("its path must be one that a slug could have, in ASCII"),
        }
    }

    /// Such as `/go`, or empty.
    pub fn base_path(&self) -> &str {
        self.0.path().trim_end_matches('/')
    }

    pub fn default_domain(&self) -> DefaultDomain {
        DefaultDomain {
            host: sites::host(&self.0).into(),
            base_path: self.base_path().into(),
        }
    }
}

/// The host and path of the public URL. Both are empty if there is none.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct DefaultDomain {
    pub host: String,
    pub base_path: String,
}

impl DefaultDomain {
    /// The rest of `path`, if it lies under the base path.
    pub fn strip_base<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rest = path.strip_prefix(&self.base_path)?;
        (rest.is_empty() || rest.starts_with('/')).then_some(rest)
    }

    /// Whether a URL belongs to another site that shares the public URL's host.
    pub fn is_outside(&self, host: &str, path: &str) -> bool {
        self.strip_base(path).is_none() && host.eq_ignore_ascii_case(&self.host)
    }

    /// The slugs that a path may name, in the order in which to try them. The whole path is one of
    /// them, because a proxy may have taken the base path off already.
    pub fn slugs<'a>(&self, path: &'a str) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
        let stripped = self.strip_base(path).filter(|rest| rest.len() < path.len());
        stripped.into_iter().chain([path]).filter_map(|path| {
            let path = path.strip_prefix('/')?;
            let slug = percent_decode_str(path.strip_suffix('/').unwrap_or(path));
            slug.decode_utf8().ok().filter(|slug| field::is_slug(slug))
        })
    }
}
