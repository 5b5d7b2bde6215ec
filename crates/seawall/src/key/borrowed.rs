//! The forms in which a key can be passed without allocating it.

use std::any::Any;
use std::ffi::{CStr, CString};
use std::hash::Hash;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Key;

/// A key of the type `K`, or a borrowed form of one: `str` for `String`, `[T]` for `Vec<T>`, or a
/// tuple of two to four parts with `&str` where the key has a `String`.
///
/// Implement it for a borrowed twin of your own key. The twin must serialize and hash exactly as
/// the key does, which it will if it derives both and has the same fields in the same order.
#[diagnostic::on_unimplemented(
    message = "this cache's keys are `{K}`, not `{Self}`",
    label = "expected a reference to `{K}`, or to a borrowed form of it",
    note = "`&str` can stand for a `String`, alone or in a tuple, as in `&(7, \"en\")`"
)]
pub trait AsKey<K>: Serialize + Hash {
    /// The owned key. It is needed only when the value is not in memory.
    fn to_key(&self) -> K;

    /// The key as a string, if it is just one. A string is its own text form.
    #[doc(hidden)]
    #[inline]
    fn as_plain_string(&self) -> Option<&str> {
        None
    }
}

impl<K: Key> AsKey<K> for K {
    fn to_key(&self) -> K {
        self.clone()
    }

    #[inline]
    fn as_plain_string(&self) -> Option<&str> {
        (self as &dyn Any).downcast_ref().map(String::as_str)
    }
}

impl AsKey<String> for str {
    fn to_key(&self) -> String {
        self.to_owned()
    }

    #[inline]
    fn as_plain_string(&self) -> Option<&str> {
        Some(self)
    }
}

impl<T: Key> AsKey<Vec<T>> for [T] {
    fn to_key(&self) -> Vec<T> {
        self.to_vec()
    }
}

impl AsKey<PathBuf> for Path {
    fn to_key(&self) -> PathBuf {
        self.to_owned()
    }
}

impl AsKey<CString> for CStr {
    fn to_key(&self) -> CString {
        self.to_owned()
    }
}

/// Each row is a tuple. `s` marks a borrowed string, and a capital letter any other part.
macro_rules! tuples {
    ($(<$($generic:ident),*> $($index:tt $part:tt),+;)+) => {$(
        impl<$($generic: Key),*> AsKey<($(tuples!(@owned $part),)+)> for ($(tuples!(@borrowed $part),)+) {
            fn to_key(&self) -> ($(tuples!(@owned $part),)+) {
                ($(self.$index.to_owned(),)+)
            }
        }
    )+};
    (@owned s) => { String };
    (@owned $part:ident) => { $part };
    (@borrowed s) => { &str };
    (@borrowed $part:ident) => { $part };
}

tuples! {
    <A> 0 A, 1 s;
    <A> 0 s, 1 A;
    <> 0 s, 1 s;
    <A, B> 0 A, 1 B, 2 s;
    <A, B> 0 A, 1 s, 2 B;
    <A, B> 0 s, 1 A, 2 B;
    <A> 0 A, 1 s, 2 s;
    <A> 0 s, 1 A, 2 s;
    <A> 0 s, 1 s, 2 A;
    <> 0 s, 1 s, 2 s;
    <A, B, C> 0 A, 1 B, 2 C, 3 s;
    <A, B, C> 0 A, 1 B, 2 s, 3 C;
    <A, B, C> 0 A, 1 s, 2 B, 3 C;
    <A, B, C> 0 s, 1 A, 2 B, 3 C;
    <A, B> 0 A, 1 B, 2 s, 3 s;
    <A, B> 0 A, 1 s, 2 B, 3 s;
    <A, B> 0 s, 1 A, 2 B, 3 s;
    <A, B> 0 A, 1 s, 2 s, 3 B;
    <A, B> 0 s, 1 A, 2 s, 3 B;
    <A, B> 0 s, 1 s, 2 A, 3 B;
    <A> 0 A, 1 s, 2 s, 3 s;
    <A> 0 s, 1 A, 2 s, 3 s;
    <A> 0 s, 1 s, 2 A, 3 s;
    <A> 0 s, 1 s, 2 s, 3 A;
    <> 0 s, 1 s, 2 s, 3 s;
}
