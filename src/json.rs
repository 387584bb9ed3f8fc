use serde_json::{Map, Value};

/// An object's fields, less those that are null.
pub fn without_nulls(object: Value) -> Map<String, Value> {
    let Value::Object(mut fields) = object else { return Map::new() };
    fields.retain(|_, field| !field.is_null());
    fields
}

/// The most that a message may take, both as text and once it is parsed.
pub const MAX_MESSAGE_BYTES: usize = 16 * 1024 * 1024;

/// Parsed, a value takes this much however briefly it is written.
const VALUE_BYTES: usize = 128;

pub fn limits() -> String {
    format!("a message has at most {MAX_MESSAGE_BYTES} bytes and {} values", MAX_MESSAGE_BYTES / VALUE_BYTES)
}

pub fn fits(json: &[u8]) -> bool {
    json.len() * VALUE_BYTES <= MAX_MESSAGE_BYTES || parsed_bytes(json) <= MAX_MESSAGE_BYTES
}

/// What its values will take besides their text: roughly, and without parsing.
pub fn parsed_bytes(json: &[u8]) -> usize {
    let (mut count, mut is_text, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => is_text = !is_text,
            b',' | b'[' | b'{' if !is_text => count += 1,
            _ => {}
        }
    }
    count * VALUE_BYTES
}
