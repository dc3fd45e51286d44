//! Fills, gathers, scatters, the hash table and random numbers.

use std::collections::HashMap;

use wakeline::lang::*;
use wakeline_algorithms::*;
use wakeline_tests::on_every_lowering;

use crate::{fetch, numbers};

#[test]
fn fill_and_iota_write_every_element() {
    on_every_lowering(async |device| {
        let (queue, mut same, mut counted) = (device.queue()?, device.alloc(300)?, device.alloc(300)?);

        Fill::load(&device).await?.run(&queue, [1u8, 2, 3], &mut same)?;
        Iota::load(&device).await?.run(&queue, 7i64, -3, &mut counted)?;

        assert_eq!(fetch(&queue, &same).await?, [[1, 2, 3]; 300]);
        assert!(fetch(&queue, &counted).await?.into_iter().eq((0..300).map(|at| 7 - 3 * at)));
        Ok(())
    });
}

#[test]
fn rows_of_any_width_and_alignment_are_gathered() {
    on_every_lowering(async |device| {
        let (queue, gather) = (device.queue()?, Gather::load(&device).await?.or_zeros());
        let (values, rows): (Vec<u16>, _) = ((1..=2000).collect(), numbers(13, 150, 60));
        let (from, indices) = (queue.upload_new(values.clone())?, queue.upload_new(rows.clone())?);
        for (skipped, width) in [(0, 40), (4, 40), (0, 38), (1, 40), (0, 1)] {
            let mut out = queue.upload_new(vec![9; 150 * width])?;

            gather.rows(
                &queue,
                from.slice(skipped..)?,
                width,
                Counted::new(&indices, &queue.upload_new(vec![149])?),
                &mut out,
            )?;

            let row = |&row: &u32| {
                values[skipped..]
                    .chunks_exact(width)
                    .nth(row as usize)
                    .map_or(vec![0; width], <[u16]>::to_vec)
            };
            assert!(
                fetch(&queue, &out)
                    .await?
                    .into_iter()
                    .eq(rows[..149].iter().flat_map(row).chain(vec![9; width]))
            );
        }
        Ok(())
    });
}

#[test]
fn a_scatter_undoes_a_gather_and_a_scatter_add_sums() {
    on_every_lowering(async |device| {
        let (queue, values) = (device.queue()?, numbers(14, 1001, 1000));
        let (x, order) = (
            queue.upload_new(values.clone())?,
            queue.upload_new((0..1001i64).map(|at| at * 10 % 1001).collect::<Vec<_>>())?,
        );
        let (mut shuffled, mut back, mut sums) =
            (device.alloc(1001)?, device.alloc(1001)?, queue.upload_new(vec![5; 7])?);
        let targets = queue.upload_new((0..1001u32).map(|at| at % 7).collect::<Vec<_>>())?;

        Gather::load(&device).await?.run(&queue, &x, &order, &mut shuffled)?;
        Scatter::load(&device).await?.run(&queue, &shuffled, &order, &mut back)?;
        ScatterAdd::load(&device).await?.run(&queue, &x, &targets, &mut sums)?;

        assert_eq!(fetch(&queue, &shuffled).await?[3], values[30]);
        assert_eq!(fetch(&queue, &back).await?, values);
        assert!(
            fetch(&queue, &sums)
                .await?
                .into_iter()
                .eq((0..7).map(|first| 5 + values[first..].iter().step_by(7).sum::<u32>()))
        );
        Ok(())
    });
}

#[test]
fn a_hash_table_maps_each_key_to_its_least_value() {
    on_every_lowering(async |device| {
        let (queue, mut table) = (device.queue()?, HashTable::new(&device, 700).await?);
        let key = |number: u32| (i64::from(number) - 300) << 33;
        let (keys, wanted): (Vec<_>, Vec<_>) =
            (numbers(15, 2000, 700).into_iter().map(key).chain([0]).collect(), (0..900).map(key).collect());
        let (on_device, mut found) = (queue.upload_new(wanted.clone())?, device.alloc(900)?);

        table.insert_indices(&queue, &queue.upload_new(keys.clone())?)?;
        table.find(&queue, &on_device, &mut found)?;

        let firsts: HashMap<i64, u32> =
            keys.iter().enumerate().rev().map(|(at, &key)| (key, at as u32)).collect();
        let expected = wanted.iter().map(|key| firsts.get(key).copied().unwrap_or(HashTable::<i64>::MISSING));
        assert!(fetch(&queue, &found).await?.into_iter().eq(expected));

        table.clear(&queue)?;
        table.insert(&queue, &queue.upload_new(vec![key(1), key(1)])?, &queue.upload_new(vec![8, 6])?)?;
        table.find(&queue, &on_device, &mut found)?;
        assert!(fetch(&queue, &found).await?.into_iter().eq((0..900).map(|at| if at == 1 {
            6
        } else {
            u32::MAX
        })));
        Ok(())
    });
}

#[test]
fn a_stream_s_words_are_folded_products() {
    let fold = |left: u64, right: u64| {
        let product = u128::from(left) * u128::from(right);
        product as u64 ^ (product >> 64) as u64
    };
    let word = |key: u64, position: u64| {
        fold(
            fold(position.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ key, 0xd6e8_feb8_6659_fd93),
            0xca5a_8263_9512_1157,
        )
    };

    for position in [0, 5, u64::MAX] {
        let expected = word(word(0, 7), position);
        assert_eq!(Random::new(7).bits(position), expected);
        assert_eq!(Random::new(7).uniform::<f64>(position), (expected >> 11) as f64 / (1u64 << 53) as f64);
    }
}

#[test]
fn random_numbers_follow_from_their_positions_and_have_the_right_moments() {
    on_every_lowering(async |device| {
        let (queue, stream, len) = (device.queue()?, Random::new(3), 8000);
        let (mut uniform, mut normal) = (device.alloc::<f16>(len)?, device.alloc::<f32>(len)?);

        RandomFill::load(&device).await?.uniform(&queue, stream, 100, &mut uniform)?;
        RandomFill::load(&device).await?.normal(&queue, stream, 0, &mut normal)?;

        let (uniform, normal) = (fetch(&queue, &uniform).await?, fetch(&queue, &normal).await?);
        assert!(
            uniform.iter().zip(100..).all(|(&value, at)| value == stream.uniform(at) && value < f16::ONE)
        );
        let mean = |power: i32| normal.iter().map(|value| value.powi(power)).sum::<f32>() / len as f32;
        assert!((uniform.iter().map(|value| value.to_f32()).sum::<f32>() / len as f32 - 0.5).abs() < 0.02);
        assert!(mean(1).abs() < 0.05 && (mean(2) - 1.0).abs() < 0.07 && (mean(4) - 3.0).abs() < 0.5);
        Ok(())
    });
}
