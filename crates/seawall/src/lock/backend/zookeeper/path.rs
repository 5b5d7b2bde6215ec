//! A lock's name as a path. What ZooKeeper accepts stays as it is, so that Curator uses
//! the same path.

use std::fmt::Write;

use percent_encoding::percent_decode_str;

use super::child::Child;

pub(super) fn encode(name: &str) -> String {
    let is_usable = |(depth, part): (usize, &str)| {
        let is_reserved = matches!((depth, part), (_, "" | "." | "..") | (0, "zookeeper"));
        !is_reserved && Child::parse(part).is_none()
    };
    let is_path = name.split('/').enumerate().all(is_usable);
    escape(name, |_| is_path)
}

/// A name as that of a single node, with no `/`.
pub(super) fn encode_flat(name: &str) -> String {
    escape(name, |letter| {
        !matches!(letter, '/' | '.') && Child::parse(name).is_none()
    })
}

/// Percent-encodes the characters that ZooKeeper refuses, and those that may not be kept.
fn escape(name: &str, may_keep: impl Fn(char) -> bool) -> String {
    let mut path = String::with_capacity(name.len());
    for letter in name.chars() {
        let is_forbidden = matches!(letter, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..);
        if may_keep(letter) && letter != '%' && !letter.is_control() && !is_forbidden {
            path.push(letter);
        } else {
            for byte in letter.encode_utf8(&mut [0; 4]).bytes() {
                _ = write!(path, "%{byte:02X}");
            }
        }
    }
    path
}

/// Whether a part of a path needs no encoding.
pub(super) fn is_plain(part: &str) -> bool {
    encode(part) == part && !part.is_empty()
}

pub(super) fn decode(path: &str) -> String {
    percent_decode_str(path).decode_utf8_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_names_are_kept_and_others_come_back() {
        for (name, path) in [
            ("orders/42", "orders/42"),
            ("锁 🔒%\n", "锁 %F0%9F%94%92%25%0A"),
            ("/a", "%2F%61"),
            ("..", "%2E%2E"),
        ] {
            assert_eq!((&*encode(name), &*decode(path)), (path, name));
        }
        assert!(!encode("a/_c_x-lock-0000000001").contains('/'));
    }
}
