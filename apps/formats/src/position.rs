//! Keeping one's place in the body of a file without parsing it.

use memchr::memchr_iter;

/// The start of a line.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    /// The line's number, from 1.
    pub(crate) line: u64,
    /// How many data lines come before it.
    pub(crate) entry: u64,
}

impl Position {
    /// Moves past `text`, which is whole lines.
    pub(crate) fn skip(&mut self, text: &[u8], is_data: fn(&[u8]) -> bool) {
        if let Some(lines) = count_plain_lines(text) {
            self.line += lines;
            self.entry += lines;
            return;
        }
        let mut start = 0;
        for end in memchr_iter(b'\n', text) {
            self.line += 1;
            self.entry += u64::from(is_data(&text[start..end]));
            start = end + 1;
        }
    }
}

/// Counts lines if each shows by its first byte that it is data. The minus sign and the point sort just
/// before the digits, so that takes one comparison.
fn count_plain_lines(text: &[u8]) -> Option<u64> {
    // Counters of one byte let the compiler vectorise the inner loop; a stride keeps them from overflowing.
    const STRIDE: usize = 192;
    let is_doubtful = |first: u8| !(b'-'..=b'9').contains(&first);
    if is_doubtful(*text.first()?) {
        return None;
    }
    let mut lines = 1;
    for (bytes, successors) in text.chunks(STRIDE).zip(text[1..].chunks(STRIDE)) {
        let mut ends = 0u8;
        let mut doubtful = 0u8;
        for (&byte, &successor) in bytes.iter().zip(successors) {
            ends += u8::from(byte == b'\n');
            doubtful |= u8::from(byte == b'\n') & u8::from(is_doubtful(successor));
        }
        if doubtful != 0 {
            return None;
        }
        lines += u64::from(ends);
    }
    Some(lines)
}
