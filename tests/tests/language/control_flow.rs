//! Branches, loops, patterns and the order of evaluation, each against the same tokens as plain Rust.

#![allow(clippy::all, reason = "the bodies are contrived")]

use wakeline::lang::*;
use wakeline_tests::on_every_lowering;

use crate::{fetch, numbers};

/// A test that a kernel computes what plain Rust does, from a number below 40 and a table of 40 numbers below 100.
macro_rules! as_in_rust {
    ($($name:ident: |$x:ident, $table:ident| $body:block)*) => {$(
        #[test]
        #[allow(unused_variables)]
        fn $name() {
            fn plain($x: u32, $table: &[u32]) -> u64 $body
            #[helper]
            fn marked($x: u32, $table: &[u32]) -> u64 $body
            #[kernel]
            fn each_number(item: Item, table: &[u32], #[each] out: &mut u64) {
                *out = marked(item.index() as u32, table);
            }

            on_every_lowering(async |device| {
                let (queue, table) = (device.queue()?, numbers(5, 40, 100));
                let mut out = device.alloc(40)?;

                each_number::load(&device).await?.launch(&queue, &queue.upload_new(table.clone())?, &mut out)?;

                assert_eq!(fetch(&queue, &out).await?, (0..40).map(|x| plain(x, &table)).collect::<Vec<_>>());
                Ok(())
            });
        }
    )*};
}

const LIMIT: u32 = 30;

#[derive(Clone, Copy, Value)]
struct Pair(u32, [u32; 2]);

#[helper]
fn bump(counter: &mut u64) -> u64 {
    *counter += 7;
    *counter
}

#[helper]
fn tail(values: &[u32], skipped: usize) -> &[u32] {
    &values[skipped..]
}

as_in_rust! {
    branches_give_values_and_return_early: |x, table| {
        if x % 7 == 0 {
            return 1000;
        }
        let y = if x < 10 { x * 2 } else if x < 20 { table[x as usize] } else { let z = x + 1; if z == 25 { return 5 } z * z };
        u64::from(y) + u64::from(x > 3 && table[x as usize - 4] > 50 || x == 2)
    }

    labels_leave_and_continue_outer_loops: |x, table| {
        let mut sum = 0u64;
        'rows: for row in 0..x {
            'columns: for column in 0..10 {
                let mut depth = 0;
                loop {
                    depth += 1;
                    if table[(row as usize + column) % 40] > 95 { break 'rows; }
                    if depth * column == 12 { continue 'rows; }
                    if depth == column { continue 'columns; }
                    if depth > 4 { break; }
                    sum += depth as u64;
                }
                sum *= 2;
                sum %= 100_003;
            }
            sum += 1000;
        }
        let block = 'block: { if sum % 2 == 0 { break 'block 3 } if x == 9 { return 1 } 4 };
        sum + block
    }

    loops_give_values_and_while_tests_each_round: |x, table| {
        let (mut n, mut steps) = (u64::from(x) + 1, 0);
        let peak = loop {
            if n == 1 || n > 200 { break n * 3; }
            n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 };
        };
        while steps < table.len() && table[steps] != table[x as usize] {
            steps += 1;
            if steps % 2 == 0 { continue; }
            n += 1;
        }
        peak * 10_000 + steps as u64 * 100 + n
    }

    match_takes_the_first_arm_that_fits: |x, table| {
        let first = match x as i32 - 5 {
            ..=-3 => 1,
            -2 | 0 | 6..8 => 2,
            n @ 10..=14 if n % 2 == 0 => n as u64,
            _ if table[x as usize] > 80 => return 77,
            other => (other + 100) as u64,
        };
        let second = match x { LIMIT => 1, 0..LIMIT => 2, _ => 3 };
        first * 100 + second * 10 + match x % 2 == 0 { true => 5, false => 6 }
    }

    iterators_follow_the_standard_library: |x, table| {
        let (at, mut hash) = (x as usize, 0u64);
        for i in (3..at).rev().step_by(4) { hash = hash * 31 % 1_000_003 + i as u64; }
        for i in (1..=x as u16).step_by(3).rev() { hash = hash * 31 % 1_000_003 + u64::from(i); }
        for i in -3..=x as i8 - 20 { hash = hash * 31 % 1_000_003 + (i + 3) as u64; }
        for i in 250 + (x % 6) as u8..=255 { hash += u64::from(i); }
        for (i, (&a, b)) in table[at..].iter().zip(table[..=at].iter().copied().rev()).enumerate() {
            hash = hash * 31 % 1_000_003 + u64::from(a * b) + i as u64;
        }
        for (i, &a) in tail(table, at).iter().enumerate().rev() { hash = hash * 31 % 1_000_003 + u64::from(a) * i as u64; }
        for value in [x, 2 * x, 9] { hash = hash * 31 + u64::from(value); }
        hash
    }

    operands_are_evaluated_from_left_to_right: |x, table| {
        let mut a = u64::from(x);
        let b = a + { a += 5; a } * a + bump(&mut a) + a;
        let list = [a, bump(&mut a), a];
        let (mut slots, mut at) = ([0u64; 3], 0);
        slots[{ at += 1; at }] = at as u64 + 40;
        a += { a = 3; 4 };
        let kept = a;
        let is_short = x > 20 || bump(&mut a) > 0;
        b * 1_000_000 + list[0] + list[1] * 10 + list[2] * 100 + slots[1] + a * 1000 + kept + u64::from(is_short)
    }

    values_are_copied_and_references_are_not: |x, table| {
        let mut pair = Pair(x, [1, 2]);
        let copy = pair;
        let Pair(first, [_, second]) = &mut pair;
        *first += 10;
        *second *= x;
        let mut grid = [[x; 3]; 40];
        let row = &mut grid[x as usize];
        row[x as usize % 3] = 500;
        for cell in &mut row[1..] { *cell += 1; }
        let (mut left, mut right) = (x, table[0]);
        (left, right) = (right, left + right);
        let x = x + 1;
        let sum = grid[x as usize - 1][0] + grid[x as usize - 1][2] + grid[3][1];
        u64::from(pair.0 + pair.1[1] * 100 + copy.0 + copy.1[1] + sum * 10_000 + left * 3 + right)
    }

    literals_and_constants_get_the_types_that_rustc_infers: |x, table| {
        const SCALE: f64 = 0.1;
        let big = 5_000_000_000;
        let tenth = 0.1;
        let single: f32 = tenth * x as f32;
        big + u64::from(single.to_bits()) + (f64::from(x) * SCALE * 1e9) as u64 + 4_000_000_000 as u64 + size_of::<Pair>() as u64
            + u64::from(b'a') + const { 1 << 33 }
    }
}

#[test]
fn a_macro_s_own_locals_do_not_capture_the_caller_s() {
    macro_rules! kernel_of {
        ($value:ident, $result:expr) => {
            #[kernel]
            fn hygienic(_: Item, #[each] out: &mut u32) {
                let $value = 1;
                let value = 20;
                *out = $result + value;
            }
        };
    }
    kernel_of!(value, value * 300);

    on_every_lowering(async |device| {
        let (queue, mut out) = (device.queue()?, device.alloc(1)?);

        hygienic::load(&device).await?.launch(&queue, &mut out)?;

        assert_eq!(fetch(&queue, &out).await?, [320]);
        Ok(())
    });
}

macro_rules! long_match {
    ($($tens:literal)*) => {
        long_match!(@rows [] $($tens)*);
    };
    (@rows [$($arms:tt)*] $tens:literal $($rest:literal)*) => {
        long_match!(@rows [$($arms)* ($tens 0) ($tens 1) ($tens 2) ($tens 3) ($tens 4) ($tens 5) ($tens 6) ($tens 7) ($tens 8) ($tens 9)] $($rest)*);
    };
    (@rows [$(($tens:literal $ones:literal))*]) => {
        #[kernel]
        fn look_up(item: Item, x: &[u32], #[each] y: &mut u32) {
            for round in 0..2 {
                *y += match item.index() {
                    $(key if key == 10 * $tens + $ones => x[$ones] + $tens,)*
                    270 if round == 0 => continue,
                    _ => 7,
                };
            }
        }
    };
}
long_match!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26);

#[test]
fn a_match_can_have_more_arms_than_c_can_nest() {
    on_every_lowering(async |device| {
        let (queue, mut y) = (device.queue()?, device.alloc(272)?);
        let x = queue.upload_new((0..10).map(|ones| 100 * ones).collect::<Vec<_>>())?;

        look_up::load(&device).await?.launch(&queue, &x, &mut y)?;

        let expected = (0..270).map(|key| 2 * (100 * (key % 10) + key / 10)).chain([7, 14]);
        assert_eq!(fetch(&queue, &y).await?, expected.collect::<Vec<_>>());
        Ok(())
    });
}

#[helper]
fn raise_and_add(pair: &mut [u64; 2]) -> u64 {
    pair[0] += 1;
    pair[0] + pair[1]
}

#[kernel]
fn corners(item: Item, #[each] out: &mut [u64; 3]) {
    for (round, last) in (0..=u64::MAX).rev().enumerate() {
        out[0] = last;
        if round == 1 {
            break;
        }
    }
    out[1] = raise_and_add(&mut [2, 3]);
    let nothing = [0u64; 0];
    out[2] = if item.index() < nothing.len() { nothing[item.index()] } else { 9 };
}

#[test]
fn the_longest_range_a_temporary_and_an_empty_array_are_ordinary() {
    on_every_lowering(async |device| {
        let (queue, mut out) = (device.queue()?, device.alloc(1)?);

        corners::load(&device).await?.launch(&queue, &mut out)?;

        assert_eq!(fetch(&queue, &out).await?, [[u64::MAX - 1, 6, 9]]);
        Ok(())
    });
}
