//! Beside rayon. Each sort starts with a copy of the unsorted data, whose time is taken off.

use rayon::prelude::*;
use wakeline_algorithms::{Reduce, Select, Sort, SortOrder, Sum};

use crate::{IsLow, Result, race, random, report};

pub(crate) async fn run() -> Result {
    let device = wakeline::reference::open()?;
    let queue = device.queue()?;
    for len in [1 << 20, 1 << 24] {
        let keys = random(len, |stream, at| stream.bits(at) as u32);
        let (source, mut x, mut theirs) = (queue.upload_new(keys.clone())?, device.alloc(len)?, keys.clone());

        let (mut reduce, mut result, mut sum) = (Reduce::load(&device).await?, device.alloc(1)?, 0);
        let seconds = race(|contender| {
            match contender {
                0 => reduce.run(&queue, Sum, &source, &mut result)?.wait()?,
                _ => {
                    sum = keys
                        .par_chunks(1 << 14)
                        .map(|chunk| chunk.iter().copied().fold(0, u32::wrapping_add))
                        .reduce(|| 0, u32::wrapping_add)
                }
            }
            Ok(())
        })?;
        assert_eq!(*queue.download(&result)?.await?, [sum]);
        report("Sum of `u32`", len, seconds);

        let (mut select, mut kept) = (Select::load(&device).await?, Vec::new());
        let seconds = race(|contender| {
            match contender {
                0 => select.run(&queue, IsLow, &source, &mut x, &mut result)?.wait()?,
                _ => kept = keys.par_iter().copied().filter(|&key| key < 1 << 31).collect(),
            }
            Ok(())
        })?;
        assert!(queue.download(&x)?.await?[..kept.len()] == kept);
        report("Select half of `u32`", len, seconds);

        let mut sort = Sort::load(&device, SortOrder::Ascending).await?;
        let [copy, ours, rayon] = race(|contender| {
            if contender == 2 {
                theirs.copy_from_slice(&keys);
                theirs.par_sort_unstable();
                return Ok(());
            }
            queue.copy(&source, &mut x)?.wait()?;
            if contender == 1 {
                sort.keys(&queue, &mut x)?.wait()?;
            }
            Ok(())
        })?;
        assert!(*queue.download(&x)?.await? == *theirs);
        report("Sort `u32` keys", len, [ours - copy, rayon - copy]);

        let pairs = random(len, |stream, at| (stream.bits(at), at));
        let (keys, values): (Vec<u64>, Vec<u64>) = pairs.iter().copied().unzip();
        let (sources, mut theirs) = ([queue.upload_new(keys)?, queue.upload_new(values)?], pairs.clone());
        let (mut sort, mut keys, mut values) =
            (Sort::load_pairs(&device, SortOrder::Ascending).await?, device.alloc(len)?, device.alloc(len)?);
        let [copy, ours, stable, unstable] = race(|contender| {
            if contender < 2 {
                queue.copy(&sources[0], &mut keys)?.and(queue.copy(&sources[1], &mut values)?).wait()?;
                if contender == 1 {
                    sort.pairs(&queue, &mut keys, &mut values)?.wait()?;
                }
                return Ok(());
            }
            theirs.copy_from_slice(&pairs);
            if contender == 2 {
                theirs.par_sort_by_key(|pair| pair.0);
            } else {
                theirs.par_sort_unstable_by_key(|pair| pair.0);
            }
            Ok(())
        })?;
        assert!(queue.download(&values)?.await?.iter().eq(theirs.iter().map(|pair| &pair.1)));
        report("Sort `u64` pairs", len, [ours - copy, stable.min(unstable) - copy]);
    }
    Ok(())
}
