//! The escapes of `$'…'`.

pub fn decode(text: &str) -> Vec<u8> {
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
    while let Some(&byte) = rest.split_off_first() {
        let mut after = rest;
        match (byte == b'\\').then(|| escape(&mut after)).flatten() {
            Some(meant) => {
                bytes.extend(meant);
                rest = after;
            }
            None => bytes.push(byte),
        }
    }
    bytes
}

/// What follows a backslash stands for; nothing if the backslash is only text.
fn escape(rest: &mut &[u8]) -> Option<Vec<u8>> {
    if let Some(code) = number(rest, 8, 3) {
        return Some(vec![code as u8]);
    }
    let byte = match *rest.split_off_first()? {
        b'a' => 0x07,
        b'b' => 0x08,
        b'e' | b'E' => 0x1b,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'v' => 0x0b,
        same @ (b'\\' | b'\'' | b'"' | b'?') => same,
        b'x' => number(rest, 16, 2)? as u8,
        b'u' => return number(rest, 16, 4).map(character),
        b'U' => return number(rest, 16, 8).map(character),
        b'c' => control(rest)?,
        _ => return None,
    };
    Some(vec![byte])
}

fn number(rest: &mut &[u8], radix: u32, most_digits: usize) -> Option<u32> {
    let digits: Vec<u32> = rest.iter().take(most_digits).map_while(|byte| char::from(*byte).to_digit(radix)).collect();
    *rest = &rest[digits.len()..];
    digits.into_iter().reduce(|number, digit| number * radix + digit)
}

/// A code that is no character gives a byte that is no UTF-8.
fn character(code: u32) -> Vec<u8> {
    char::from_u32(code).map_or(vec![0xff], |c| c.to_string().into_bytes())
}

fn control(rest: &mut &[u8]) -> Option<u8> {
    let key = *rest.split_off_first()?;
    if key == b'\\' {
        *rest = rest.strip_prefix(b"\\").unwrap_or(rest);
    }
    Some(if key == b'?' { 0x7f } else { key & 0x1f })
}
