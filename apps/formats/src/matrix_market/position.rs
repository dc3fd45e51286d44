//! Keeping one's place in the body of a file without parsing it.

use memchr::memchr_iter;

/// The start of a line.
#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    /// The line's number, from 1.
    pub(super) line: u64,
    /// How many data lines come before it.
    pub(super) entry: u64,
}

impl Position {
    /// Moves past `text`, which is whole lines.
    pub(super) fn skip(&mut self, text: &[u8]) {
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

/// Whether a line is neither blank nor a comment.
pub(super) fn is_data(line: &[u8]) -> bool {
    line.trim_ascii_start().first().is_some_and(|&first| first != b'%')
}

/// Counts lines if each shows by its first byte that it is data. White space and `%` sort before signs,
/// points and digits, so that takes one comparison.
fn count_plain_lines(text: &[u8]) -> Option<u64> {
    // Counters of one byte let the compiler vectorise the inner loop; a stride keeps them from overflowing.
    const STRIDE: usize = 192;
    if *text.first()? <= b'%' {
        return None;
    }
    let mut lines = 1;
    for (bytes, successors) in text.chunks(STRIDE).zip(text[1..].chunks(STRIDE)) {
        let (mut ends, mut doubtful) = (0u8, 0u8);
        for (&byte, &successor) in bytes.iter().zip(successors) {
            ends += u8::from(byte == b'\n');
            doubtful |= u8::from(byte == b'\n') & u8::from(successor <= b'%');
        }
        if doubtful != 0 {
            return None;
        }
        lines += u64::from(ends);
    }
    Some(lines)
}
