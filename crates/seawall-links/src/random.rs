//! Unguessable values, from the operating system's generator.

const ALPHABET: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const NO_GENERATOR: &str = "the operating system gives no random numbers";

/// Letters and digits, worth 5.95 bits each.
pub fn text(length: usize) -> String {
    let bytes = std::iter::repeat_with(|| number().to_le_bytes()).flatten();
    // Skipping the two spare values keeps all characters equally likely.
    let characters = bytes.filter_map(|byte| ALPHABET.get(usize::from(byte % 64)));
    characters.take(length).map(|&c| char::from(c)).collect()
}

pub fn number() -> i64 {
    getrandom::u64().expect(NO_GENERATOR).cast_signed()
}
