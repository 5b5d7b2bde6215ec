use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use url::Url;

use super::{Answer, Problem};
use crate::link::{DefaultDomain, Draft, PublicUrl};
use crate::web::{App, host};

/// Where the default domain's links are: at the public URL, or else where the call was sent.
pub struct Home {
    pub url: PublicUrl,
    /// The scheme of the short URLs on other domains.
    other_scheme: &'static str,
}

impl FromRequestParts<Arc<App>> for Home {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Answer<Self> {
        let public = app.public_url.as_ref();
        let called = || {
            let authority = host::authority(&parts.uri, &parts.headers);
            Url::parse(&format!("http://{authority}"))
                .ok()
                .map(PublicUrl)
        };
        let url = public.cloned().or_else(called);
        let is_plain = public.is_some_and(|url| url.0.scheme() == "http");
        Ok(Self {
            url: url.ok_or_else(|| Problem::invalid("the Host header names no host"))?,
            other_scheme: if is_plain { "http" } else { "https" },
        })
    }
}

impl Home {
    pub fn short_url(&self, link: &Draft) -> String {
        let origin = match link.domain.as_str() {
            "" => self.url.0.origin().ascii_serialization(),
            domain => format!("{}://{domain}", self.other_scheme),
        };
        format!("{origin}{}/{}", self.url.base_path(), link.slug)
    }

    pub fn default_domain(&self) -> DefaultDomain {
        self.url.default_domain()
    }
}
