//! Feeds damaged bytes to whatever reads Redis's data or a URL. `FUZZ_ROUNDS` lengthens the run.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

/// Lengths and signs at their limits, and the punctuation of URLs, JSON and RESP.
const PIECES: [&[u8]; 12] = [
    b"\0\0\0\0",
    b"\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\x7f\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"18446744073709551615",
    b"4294967295",
    b"-1",
    b"\r\n",
    b":/?#@,+%",
    b"[{\"\\",
    b"%00",
    "é".as_bytes(),
];

/// Panics if, for some damaged copy of a sample, `decode` panics or takes more memory than
/// 1 MiB and 200 times its input.
pub(crate) fn survives<T>(samples: &[&[u8]], decode: impl Fn(&[u8]) -> T) {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(5000, |text| text.parse().unwrap());
    let mut random = Rng::with_seed(1);
    for _ in 0..rounds {
        let mut bytes = samples[random.usize(..samples.len())].to_vec();
        for _ in 0..random.usize(..5) {
            damage(&mut bytes, &mut random);
        }
        let mut has_panicked = false;
        let memory = allocation_counter::measure(|| {
            has_panicked = catch_unwind(AssertUnwindSafe(|| decode(&bytes))).is_err();
        });
        let (peak, input) = (memory.bytes_max as usize, bytes.escape_ascii());
        assert!(!has_panicked, "a panic on {input}");
        assert!(
            peak < (1 << 20) + 200 * bytes.len(),
            "{peak} bytes for {input}"
        );
    }
}

fn damage(bytes: &mut Vec<u8>, random: &mut Rng) {
    let start = random.usize(..=bytes.len());
    let end = bytes.len().min(start + random.usize(..9));
    let piece = PIECES[random.usize(..PIECES.len())];
    let (end, replacement) = match random.u8(..16) {
        0 => (bytes.len(), Vec::new()),
        1 => (end, bytes[start..end].repeat(random.usize(..2000))),
        2..4 => (end, Vec::new()),
        4..6 => (start, piece.to_vec()),
        6..8 => (end, vec![piece[random.usize(..piece.len())]]),
        8..12 => (bytes.len().min(start + piece.len()), piece.to_vec()),
        _ => (bytes.len().min(start + 1), vec![random.u8(..)]),
    };
    bytes.splice(start..end, replacement);
}

#[test]
#[should_panic(expected = "a panic on")]
fn an_unchecked_length_is_found() {
    survives(&[b"\x03abc"], |bytes| {
        bytes.first().map(|&length| bytes[usize::from(length)])
    });
}

#[test]
#[should_panic(expected = "bytes for")]
fn a_trusted_count_is_found() {
    survives(&[b"\0\x03abc"], |bytes| {
        let count = u16::from_be_bytes(*bytes.first_chunk()?);
        Some(Vec::<[u8; 64]>::with_capacity(count.into()))
    });
}
