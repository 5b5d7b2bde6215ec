//! What a `User-Agent` header says about a visitor.

use super::breakdown::UNKNOWN;

/// Each name that the statistics use, with the lower-case text that stands for it in the header.
/// The first rule that matches counts, because browsers also name those that they descend from.
type Rules = [(&'static str, &'static [&'static str])];

const BROWSERS: &Rules = &[
    ("WeChat", &["micromessenger"]),
    ("Facebook", &["fban/", "fbav/"]),
    ("Instagram", &["instagram"]),
    ("Edge", &["edg/", "edge/", "edga/", "edgios/"]),
    ("Opera", &["opr/", "opera", "opt/"]),
    ("Samsung Internet", &["samsungbrowser"]),
    ("Yandex", &["yabrowser"]),
    ("UC Browser", &["ucbrowser"]),
    ("QQ Browser", &["qqbrowser"]),
    ("Firefox", &["firefox/", "fxios/"]),
    ("Chrome", &["chrome/", "crios/", "chromium/"]),
    ("Internet Explorer", &["msie ", "trident/"]),
    ("Safari", &["safari/"]),
];

const SYSTEMS: &Rules = &[
    ("Windows", &["windows"]),
    ("iOS", &["iphone", "ipad", "ipod"]),
    ("HarmonyOS", &["harmony"]),
    ("Android", &["android"]),
    ("ChromeOS", &["cros "]),
    ("macOS", &["macintosh"]),
    ("Linux", &["linux"]),
];

const DEVICES: &Rules = &[
    ("tablet", &["ipad", "tablet"]),
    ("phone", &["mobile", "iphone", "ipod", "opera mini"]),
    // Android's browsers say "Mobile" on phones only.
    ("tablet", &["android"]),
    ("desktop", &["windows", "macintosh", "x11", "cros "]),
];

/// Real browsers have said all there is to know well before this many bytes.
const BYTES_READ: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Client {
    pub is_bot: bool,
    browser: u8,
    system: u8,
    device: u8,
}

impl Client {
    pub fn of(user_agent: &[u8]) -> Self {
        let start = &user_agent[..user_agent.len().min(BYTES_READ)];
        let user_agent = String::from_utf8_lossy(start);
        let text = user_agent.to_ascii_lowercase();
        let has_any = |marks: &[&str]| marks.iter().any(|mark| text.contains(mark));
        let first = |rules: &Rules| {
            let found = rules.iter().position(|(_, marks)| has_any(marks));
            found.map_or(u8::MAX, |index| index as u8)
        };
        Self {
            is_bot: is_bot(&user_agent),
            browser: first(BROWSERS),
            system: first(SYSTEMS),
            device: first(DEVICES),
        }
    }

    /// Keeps only whether this is a bot.
    pub fn without_detail(self) -> Self {
        Self {
            browser: u8::MAX,
            system: u8::MAX,
            device: u8::MAX,
            ..self
        }
    }

    /// Browser, system and device class.
    pub fn names(self) -> [&'static str; 3] {
        let name = |rules: &Rules, index: u8| {
            (rules.get(usize::from(index))).map_or(UNKNOWN, |(name, _)| name)
        };
        [
            name(BROWSERS, self.browser),
            name(SYSTEMS, self.system),
            name(DEVICES, self.device),
        ]
    }
}

/// Whether the client is on the list of crawlers, link previews and monitors, or is plainly not a
/// browser. Every browser begins its header in one of two ways, and none gives a URL in it.
fn is_bot(user_agent: &str) -> bool {
    let is_like_a_browser = (user_agent.starts_with("Mozilla/")
        || user_agent.starts_with("Opera/"))
        && !user_agent.contains("://")
        && !user_agent.contains("PowerShell/");
    !is_like_a_browser || iscrawl::crawler_info(user_agent).is_some()
}

/// Compiles the list, which takes some milliseconds, so that no redirect has to.
pub fn prepare_crawler_list() {
    iscrawl::crawler_info("");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn browsers_are_told_from_those_they_descend_from() {
        let cases = [
            (
                "(Windows NT 10.0; Win64) Chrome/126.0 Safari/537.36 Edg/126.0",
                "Edge Windows desktop",
            ),
            (
                "(iPhone; CPU iPhone OS 17_5 like Mac OS X) CriOS/126.0 Mobile/15E148 Safari/604.1",
                "Chrome iOS phone",
            ),
            (
                "(iPad; CPU OS 17_5 like Mac OS X) Version/17.5 Mobile/15E148 Safari/604.1",
                "Safari iOS tablet",
            ),
            (
                "(Linux; Android 14) SamsungBrowser/25.0 Chrome/121.0 Safari/537.36",
                "Samsung Internet Android tablet",
            ),
            (
                "(Linux; Android 11; CUBOT X50) Chrome/120.0 Mobile Safari/537.36",
                "Chrome Android phone",
            ),
            (
                "(X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
                "Firefox Linux desktop",
            ),
        ];
        for (text, names) in cases {
            let client = Client::of(format!("Mozilla/5.0 {text}").as_bytes());
            assert_eq!(client.names().join(" "), names);
            assert!(!client.is_bot, "{text}");
        }
    }

    #[test]
    fn crawlers_previews_and_programs_are_bots() {
        for text in [
            "Mozilla/5.0 (compatible; Googlebot/2.1)",
            "Mozilla/5.0 (compatible; Google-InspectionTool/1.0;)",
            "Mozilla/5.0 (X11; Linux x86_64) Chrome/120.0 Safari/537.36 StatusCake",
            "Mozilla/5.0 (X11; Linux x86_64) HeadlessChrome/120.0 Safari/537.36",
            "Mozilla/5.0 (compatible; Unlisted/1.0; +https://crawler.example/)",
            "Mozilla/5.0 (Windows NT 10.0; en-US) PowerShell/7.4",
            "WhatsApp/2.23",
            "curl/8.5.0",
            "",
        ] {
            assert!(Client::of(text.as_bytes()).is_bot, "{text}");
        }
    }
}
