//! Properties that must hold wherever blocks and parts are cut.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

/// An error is its line and its cause, less any example, which depends on the part.
type Read<T> = std::result::Result<T, (Option<u64>, String)>;

fn read(bytes: &[u8], part: usize, parts: usize, block_size: usize) -> Read<Vec<Entry>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    MatrixMarket::open(&file).and_then(|matrix| matrix.read_in_blocks(part, parts, block_size)).map_err(
        |error| {
            let text = error.to_string().replace(&*file.path().to_string_lossy(), "a.mtx");
            (error.line(), text.split(" such as (").next().unwrap().to_owned())
        },
    )
}

fn sorted(entries: Vec<Entry>) -> Vec<[u64; 3]> {
    let mut bits = bytemuck::cast_slice(&entries).to_vec();
    bits.sort_unstable();
    bits
}

/// The union of all parts, or the error with the lowest line.
fn read_together(bytes: &[u8], parts: usize, block_size: usize) -> Read<Vec<[u64; 3]>> {
    let shares: Vec<_> = (0..parts).map(|part| read(bytes, part, parts, block_size)).collect();
    // Errors on the same line must be the same error, so the order of the parts cannot matter.
    let errors = || shares.iter().filter_map(|share| share.clone().err());
    let first = errors().min_by_key(|error| error.0);
    assert_eq!(first, errors().rev().min_by_key(|error| error.0));
    first.map_or_else(|| Ok(sorted(shares.into_iter().flatten().flatten().collect())), Err)
}

prop_compose! {
    /// A valid file and its entries in order.
    fn file()(
        array: bool,
        symmetry in select(&["general", "symmetric", "skew-symmetric"][..]),
        (rows, cols) in (1..8u64, 1..8u64),
        draws in prop::collection::vec((any::<Index>(), any::<Index>(), any::<f64>(), 0..12usize), 49),
        newline in select(&["\n", "\r\n", "\r"][..]),
        final_newline: bool,
        long_comment: bool,
    ) -> (Vec<u8>, Vec<Entry>) {
        let cols = if symmetry == "general" { cols } else { rows };
        let sign = if symmetry == "symmetric" { 1.0 } else { -1.0 };
        let cells: Vec<(u64, u64)> = if array {
            let all = (0..cols).flat_map(|column| (0..rows).map(move |row| (row, column)));
            all.filter(|(row, column)| symmetry == "general" || row >= column).collect()
        } else {
            let pick = |index: Index, bound| index.index(bound as usize) as u64;
            // Each pair of a symmetric matrix keeps to one triangle.
            let turn = |(row, column): (u64, u64)| {
                let is_turned = symmetry != "general" && (row > column) == ((row + column) % 3 == 0);
                if is_turned { (column, row) } else { (row, column) }
            };
            draws.iter().map(|&(row, column, ..)| turn((pick(row, rows), pick(column, cols)))).collect()
        };
        let mut body = String::new();
        let mut entries = Vec::new();
        let mut count = 0;
        for ((row, column), &(_, _, value, style)) in cells.into_iter().zip(&draws) {
            if symmetry == "skew-symmetric" && row == column {
                continue;
            }
            count += 1;
            body += ["\n\n", "\n% note\n", "\n \t\n", "\n  ", "\n  %\n"].get(style).unwrap_or(&"\n");
            if !array {
                body += &format!("{} {}\t", row + 1, column + 1);
            }
            body += &format!("{value:e}").replace('e', if style == 5 { "D" } else { "e" });
            entries.push(Entry { row, column, value });
            if symmetry != "general" && row != column {
                entries.push(Entry { row: column, column: row, value: sign * value });
            }
        }
        let (layout, count) = if array { ("array", String::new()) } else { ("coordinate", count.to_string()) };
        // This puts the end of the header's first read inside the body.
        let comment = "%".repeat(if long_comment { 16_250 } else { 1 });
        let end = if final_newline { "\n" } else { "" };
        let banner = format!("%%MatrixMarket matrix {layout} real {symmetry}");
        let text = format!("{banner}\n{comment}\n{rows} {cols} {count}{body}{end}");
        (text.replace('\n', newline).into_bytes(), entries)
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_file_gives_back_what_was_written((bytes, entries) in file(), block_size in 1..300usize) {
        prop_assert_eq!(read(&bytes, 0, 1, block_size), Ok(entries));
    }

    #[test]
    fn parts_add_up_to_the_whole((bytes, entries) in file(), parts in 1..20usize, block_size in 1..300usize) {
        prop_assert_eq!(read_together(&bytes, parts, block_size), Ok(sorted(entries)));
    }

    #[test]
    fn a_pair_counts_once_in_whichever_triangles_and_parts_it_is_listed(
        listed in prop::collection::vec(select(&[[true, false], [false, true], [true, true]][..]), 15),
        order in Just((0..30usize).collect::<Vec<_>>()).prop_shuffle(),
        parts in 1..6usize,
        block_size in 1..300usize,
    ) {
        let pairs: Vec<_> = (0..6u64).flat_map(|row| (0..row).map(move |column| [row, column])).collect();
        let entry = |at: usize| {
            Entry { row: pairs[at / 2][at % 2], column: pairs[at / 2][1 - at % 2], value: 0.5 + (at / 2) as f64 }
        };
        let lines = order.iter().filter(|&at| listed[at / 2][at % 2]).map(|&at| entry(at));
        let lines: Vec<_> = lines.map(|entry| format!("{} {} {}\n", entry.row + 1, entry.column + 1, entry.value)).collect();
        let text = format!("%%MatrixMarket matrix coordinate real symmetric\n6 6 {}\n{}", lines.len(), lines.concat());

        prop_assert_eq!(read_together(text.as_bytes(), parts, block_size), Ok(sorted((0..30).map(entry).collect())));
    }

    #[test]
    fn parts_agree_with_the_whole_on_a_damaged_file(
        (mut bytes, _) in file(),
        edits in prop::collection::vec((0..600usize, select(&b"\n\r %,.-09ex\0\xff"[..])), 0..4),
        cut in prop_oneof![Just(0), 0..60usize],
        parts in 1..8usize,
        block_size in 1..300usize,
    ) {
        for (from_end, byte) in edits {
            let at = bytes.len() - 1 - from_end % bytes.len();
            bytes[at] = byte;
        }
        bytes.truncate(bytes.len().saturating_sub(cut));

        let whole = read(&bytes, 0, 1, BLOCK_SIZE).map(sorted);

        prop_assert!(whole.as_ref().err().is_none_or(|error| error.0.is_some()));
        prop_assert_eq!(read_together(&bytes, parts, block_size), whole);
    }
}

#[test]
fn the_line_limit_is_exact_at_every_block_size() {
    let file =
        |length| format!("%%MatrixMarket matrix array real general\n1 1\n{}\r\n7\n", "%".repeat(length));
    for block_size in [1000, LINE_LIMIT, BLOCK_SIZE] {
        assert!(read(file(LINE_LIMIT).as_bytes(), 0, 1, block_size).is_ok());
        let error = read(file(LINE_LIMIT + 1).as_bytes(), 0, 1, block_size).unwrap_err();
        assert_eq!(error.1, "a.mtx: line 3: the line is longer than 1 MiB");
    }
}
