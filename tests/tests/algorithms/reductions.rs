//! Reductions, extrema and histograms.

use wakeline_algorithms::*;
use wakeline_tests::{Random, on_every_device, on_every_lowering};

use crate::{Compose, composed, fetch, lengths, long, maps, numbers, offsets};

#[test]
fn a_sum_covers_every_element_or_as_many_as_a_count_says() {
    on_every_lowering(async |device| {
        let (queue, mut reduce, mut total) =
            (device.queue()?, Reduce::load(&device).await?, device.alloc(1)?);
        for len in lengths(&device) {
            let values = numbers(3, len, 400);
            let (x, count) = (queue.upload_new(values.clone())?, queue.upload_new(vec![(len / 3) as u32])?);

            reduce.run(&queue, Sum, &x, &mut total)?;
            assert_eq!(fetch(&queue, &total).await?, [values.iter().sum::<u32>()]);

            reduce.run(&queue, Sum, Counted::new(&x, &count), &mut total)?;
            assert_eq!(fetch(&queue, &total).await?, [values[..len / 3].iter().sum::<u32>()]);
        }
        Ok(())
    });
}

#[test]
fn an_operator_that_does_not_commute_sees_its_operands_in_order() {
    on_every_lowering(async |device| {
        let (queue, values, mut total) = (device.queue()?, maps(long(&device)), device.alloc(1)?);

        Reduce::load(&device).await?.run(
            &queue,
            Compose::<false>,
            &queue.upload_new(values.clone())?,
            &mut total,
        )?;

        assert_eq!(fetch(&queue, &total).await?, [composed(&values)]);
        Ok(())
    });
}

#[test]
fn a_long_sum_of_floats_is_accurate_and_repeats_bit_for_bit() {
    on_every_device(async |device| {
        let (queue, mut reduce) = (device.queue()?, Reduce::load(&device).await?);
        let values: Vec<f32> =
            Random::new(4).values(3_000_000).into_iter().map(|value| 0.1 + value as f32 / 100.0).collect();
        let (x, mut totals) = (queue.upload_new(values.clone())?, device.alloc(3)?);

        for round in 0..3 {
            reduce.run(&queue, Sum, &x, totals.slice_mut(round..=round)?)?;
        }

        let (totals, exact) =
            (fetch(&queue, &totals).await?, values.iter().map(|&value| f64::from(value)).sum::<f64>());
        assert_eq!(totals, [totals[0]; 3]);
        assert!((f64::from(totals[0]) / exact - 1.0).abs() < 1e-6, "{totals:?} is not {exact}");
        Ok(())
    });
}

#[test]
fn an_extremum_is_the_first_of_its_equals_and_no_nan() {
    on_every_lowering(async |device| {
        let (queue, mut found) = (device.queue()?, device.alloc(1)?);
        let (mut least, mut greatest) = (ArgMin::load(&device).await?, ArgMax::load(&device).await?);
        for len in lengths(&device) {
            let integers: Vec<i16> =
                numbers(5, len, 300).into_iter().map(|value| value as i16 - 400).collect();
            let floats: Vec<f32> =
                integers.iter().map(|&value| if value % 7 == 0 { f32::NAN } else { value.into() }).collect();

            greatest.run(&queue, &queue.upload_new(integers.clone())?, &mut found)?;
            let (max, best) = (fetch(&queue, &found).await?[0], integers.iter().max());
            assert_eq!(
                max.index,
                integers.iter().position(|value| Some(value) == best).map_or(Extremum::NONE, |at| at as u64)
            );
            assert_eq!(max.value::<i16>(), best.copied().unwrap_or(i16::MIN));

            least.run(&queue, &queue.upload_new(floats.clone())?, &mut found)?;
            let best = floats.iter().copied().fold(f32::NAN, f32::min);
            let first = floats.iter().position(|&value| value == best || best.is_nan());
            assert_eq!(fetch(&queue, &found).await?[0].index, first.map_or(Extremum::NONE, |at| at as u64));
        }
        Ok(())
    });
}

#[test]
fn each_segment_gets_its_own_result_and_an_empty_one_the_identity() {
    on_every_lowering(async |device| {
        let queue = device.queue()?;
        let (mut reduce, mut least) =
            (SegmentedReduce::load(&device).await?, SegmentedArgMin::load(&device).await?);
        for len in lengths(&device) {
            let (values, keys, cuts) = (maps(len), numbers(6, len, 50), offsets(len));
            let on_device = queue.upload_new(cuts.clone())?;
            let (mut totals, mut found) = (device.alloc(cuts.len() - 1)?, device.alloc(cuts.len() - 1)?);

            reduce.run(
                &queue,
                Compose::<true>,
                &queue.upload_new(values.clone())?,
                &on_device,
                &mut totals,
            )?;
            least.run(&queue, &queue.upload_new(keys.clone())?, &on_device, &mut found)?;

            let segments = || cuts.windows(2).map(|ends| ends[0] as usize..ends[1] as usize);
            assert!(
                fetch(&queue, &totals)
                    .await?
                    .into_iter()
                    .eq(segments().map(|segment| composed(&values[segment])))
            );
            let firsts = segments()
                .map(|segment| segment.min_by_key(|&at| keys[at]).map_or(Extremum::NONE, |at| at as u64));
            assert!(fetch(&queue, &found).await?.iter().map(|found| found.index).eq(firsts));
        }
        Ok(())
    });
}

#[test]
fn a_histogram_counts_what_falls_in_its_bins_however_many_they_are() {
    on_every_lowering(async |device| {
        let (queue, mut histogram) = (device.queue()?, Histogram::load(&device).await?);
        for (len, bins) in [(0, 3), (777, 1), (long(&device), 600), (long(&device), 9000)] {
            let labels: Vec<i64> =
                numbers(7, len, bins + 20).into_iter().map(|label| i64::from(label) - 10).collect();
            let mut counts = queue.upload_new(vec![9; bins])?;

            histogram.run(&queue, Labels, &queue.upload_new(labels.clone())?, &mut counts)?;

            let mut expected = vec![0; bins];
            for label in labels.into_iter().filter(|label| (0..bins as i64).contains(label)) {
                expected[label as usize] += 1;
            }
            assert_eq!(fetch(&queue, &counts).await?, expected);
        }
        Ok(())
    });
}

#[test]
fn even_bins_have_their_lower_edges() {
    on_every_lowering(async |device| {
        let (queue, mut counts) = (device.queue()?, device.alloc(3)?);
        let floats = queue.upload_new(vec![
            -1.1,
            -1.0,
            -0.5,
            -0.0,
            0.49,
            0.5,
            f32::NAN,
            f32::INFINITY,
            f32::NEG_INFINITY,
        ])?;
        let integers = queue.upload_new(vec![-128i8, -101, -100, -1, 0, 99, 100, 127])?;

        Histogram::load(&device).await?.run(&queue, EvenBins::new(-1.0, 0.5)?, &floats, &mut counts)?;
        assert_eq!(fetch(&queue, &counts).await?, [1, 1, 2]);

        Histogram::load(&device).await?.run(&queue, EvenBins::new(-100, 100)?, &integers, &mut counts)?;
        assert_eq!(fetch(&queue, &counts).await?, [2, 2, 2]);
        assert!(EvenBins::new(0.0, f64::NAN).is_err() && EvenBins::new(0, 0).is_err());
        Ok(())
    });
}

#[test]
fn the_least_of_only_nans_is_the_same_whole_and_in_a_segment() {
    on_every_lowering(async |device| {
        let queue = device.queue()?;
        let (x, offsets) = (queue.upload_new(vec![f32::NAN; 2])?, queue.upload_new(vec![0, 2])?);
        let (mut whole, mut segment) = (device.alloc(1)?, device.alloc(1)?);

        Reduce::load(&device).await?.run(&queue, Min, &x, &mut whole)?;
        SegmentedReduce::load(&device).await?.run(&queue, Min, &x, &offsets, &mut segment)?;

        assert_eq!([fetch(&queue, &whole).await?, fetch(&queue, &segment).await?], [[f32::INFINITY]; 2]);
        Ok(())
    });
}
