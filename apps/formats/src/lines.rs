//! Text as a stream of whole lines, singly or in bounded blocks.

use std::mem;
use std::path::Path;

use memchr::{memchr, memchr2, memrchr};

use crate::error::{Error, Parsed, Result};
use crate::input::Input;

/// Bytes read at a time for single lines: few, so that reading a header reads little else.
const SMALL_BLOCK: usize = 16 << 10;

/// Reads lines that end in LF, CRLF, a lone CR or the end of the file, and ends each of them in LF.
///
/// Where blocks are cut depends on the content alone, so readers of one file all see the same blocks.
/// A failure is reported once all complete lines before it have been handed out.
pub(crate) struct Lines {
    input: Input,
    /// The most bytes in a line.
    limit: usize,
    /// Whole lines; those from `offset` have not been handed out.
    buffered: Vec<u8>,
    offset: usize,
    /// The start of the line after those.
    partial: Vec<u8>,
    /// Whether the last byte read was a CR, so that an LF after it ends no further line.
    after_cr: bool,
    /// How the input ended, once it has.
    end: Option<Parsed<()>>,
    /// Lines handed out singly.
    count: u64,
}

impl Lines {
    pub(crate) fn new(input: Input, limit: usize) -> Self {
        let (buffered, partial) = Default::default();
        Self {
            input: input.into_text(),
            limit,
            buffered,
            offset: 0,
            partial,
            after_cr: false,
            end: None,
            count: 0,
        }
    }

    pub(crate) fn input(&self) -> &Input {
        &self.input
    }

    pub(crate) fn path(&self) -> &Path {
        self.input.path()
    }

    pub(crate) fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// How many lines [`Self::next_line`] has returned, which is the number of the last.
    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    /// The next line without its end, which stays the next.
    pub(crate) fn peek_line(&mut self) -> Result<Option<&[u8]>> {
        if self.offset == self.buffered.len() {
            let mut block = mem::take(&mut self.buffered);
            self.offset = 0;
            self.fill(&mut block, SMALL_BLOCK)
                .map_err(|cause| Error::at_line(self.path(), self.count + 1, cause))?;
            self.buffered = block;
        }
        let rest = &self.buffered[self.offset..];
        Ok(memchr(b'\n', rest).map(|end| &rest[..end]))
    }

    /// The next line without its end, and its number.
    pub(crate) fn next_line(&mut self) -> Result<Option<(u64, &[u8])>> {
        let Some(length) = self.peek_line()?.map(<[u8]>::len) else { return Ok(None) };
        let start = self.offset;
        self.offset += length + 1;
        self.count += 1;
        Ok(Some((self.count, &self.buffered[start..start + length])))
    }

    /// Copies of the next `count` lines that are `wanted`, which all stay to be read. It looks no further than a line may be long, and
    /// leaves a failure to whoever reads that far.
    pub(crate) fn look_ahead(
        &mut self,
        count: usize,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<Vec<u8>>> {
        self.peek_line()?;
        let mut found = Vec::new();
        let mut block = self.buffered[self.offset..].to_vec();
        while !block.is_empty() {
            let lines = block[..block.len() - 1].split(|&byte| byte == b'\n').filter(|line| wanted(line));
            found.extend(lines.take(count - found.len()).map(<[u8]>::to_vec));
            if found.len() == count
                || self.buffered.len() > self.limit
                || self.fill(&mut block, SMALL_BLOCK).is_err()
            {
                break;
            }
            self.buffered.extend_from_slice(&block);
        }
        Ok(found)
    }

    /// Replaces `block` with about `size` bytes of whole lines. It is empty at the end of the file.
    pub(crate) fn next_block(&mut self, block: &mut Vec<u8>, size: usize) -> Parsed<()> {
        let rest = &self.buffered[self.offset..];
        if rest.is_empty() {
            return self.fill(block, size);
        }
        block.clear();
        block.extend_from_slice(&rest[..line_boundary(rest, size)]);
        self.offset += block.len();
        Ok(())
    }

    fn fill(&mut self, block: &mut Vec<u8>, size: usize) -> Parsed<()> {
        block.clear();
        block.append(&mut self.partial);
        let mut whole = 0;
        while self.end.is_none() && (whole == 0 || block.len() < size) {
            // No read is longer than the limit, so only a line that spans reads can exceed it.
            let start = block.len();
            let outcome = self.input.append(block, size.min(self.limit));
            self.unify_line_ends(block, start);
            let fresh = &block[start..];
            if start - whole + memchr(b'\n', fresh).unwrap_or(fresh.len()) > self.limit {
                self.end = Some(Err(format!("the line is longer than {} MiB", self.limit >> 20)));
                break;
            }
            whole = memrchr(b'\n', fresh).map_or(whole, |last| start + last + 1);
            match outcome {
                Ok(0) => {
                    if whole < block.len() {
                        block.push(b'\n');
                        whole = block.len();
                    }
                    self.end = Some(Ok(()));
                }
                Ok(_) => {}
                Err(cause) => self.end = Some(Err(cause)),
            }
        }
        if self.end.is_none() {
            self.partial.extend_from_slice(&block[whole..]);
        }
        block.truncate(whole);
        match &self.end {
            Some(end) if whole == 0 => end.clone(),
            _ => Ok(()),
        }
    }

    /// Turns each CRLF and lone CR from `start` on into one LF.
    fn unify_line_ends(&mut self, block: &mut Vec<u8>, start: usize) {
        if !self.after_cr && memchr(b'\r', &block[start..]).is_none() {
            return;
        }
        let mut from = start;
        let mut to = start;
        while from < block.len() {
            if mem::take(&mut self.after_cr) && block[from] == b'\n' {
                from += 1;
                continue;
            }
            let end = memchr2(b'\r', b'\n', &block[from..]).map_or(block.len(), |at| from + at + 1);
            if block[end - 1] == b'\r' {
                block[end - 1] = b'\n';
                self.after_cr = true;
            }
            block.copy_within(from..end, to);
            to += end - from;
            from = end;
        }
        block.truncate(to);
    }
}

/// The first position at or after `at` where a line starts, or the end of `text`.
pub(crate) fn line_boundary(text: &[u8], at: usize) -> usize {
    if at == 0 || at >= text.len() {
        return at.min(text.len());
    }
    memchr(b'\n', &text[at - 1..]).map_or(text.len(), |end| at + end)
}

/// Takes the first line off `text`, and returns it without its end.
pub(crate) fn take_line<'a>(text: &mut &'a [u8]) -> &'a [u8] {
    let line = &text[..memchr(b'\n', text).unwrap_or(text.len())];
    *text = text.get(line.len() + 1..).unwrap_or_default();
    line
}

#[inline]
pub(crate) fn skip_spaces(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] = text {
        text = rest;
    }
    text
}
