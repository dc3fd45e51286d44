//! Seeded random chains of views, sorts, scans, gathers and assignments, against a model that works by the definitions.
//!
//! The elements are small whole numbers, so every result is exact, and many are equal.

use wakeline::Result;
use wakeline_arrays::math::*;
use wakeline_arrays::{Array, DType, Devices, Expr, Index, s};
use wakeline_tests::{Random, on_every_backend, seeds};

use crate::model::{Model, Z};
use crate::{ONE, Setting, UNEVEN, WITH_AN_EMPTY_RANK, on_the_cpu};

fn whole_numbers(shape: &[usize], bound: usize, random: &mut Random) -> Model {
    Model::new(shape, |_| (random.below(2 * bound) as f64 - bound as f64).into())
}

impl Model {
    /// Along an axis, the elements at these coordinates. `None` stands for 7.
    fn pick(&self, axis: usize, coordinates: &[Option<usize>]) -> Self {
        let mut shape = self.shape.clone();
        shape[axis] = coordinates.len();
        Self::new(&shape, |index| {
            let mut index = index.to_vec();
            let Some(at) = coordinates[index[axis]] else { return 7.0.into() };
            index[axis] = at;
            self.at(&index)
        })
    }

    /// Replaces each line along an axis with a function of it.
    fn map_lines(&self, axis: usize, function: impl Fn(&mut Vec<f64>)) -> Self {
        let inner: usize = self.shape[axis + 1..].iter().product();
        let mut result = self.clone();
        for block in result.values.chunks_mut(self.shape[axis] * inner) {
            for first in 0..inner {
                let mut line = block[first..].iter().step_by(inner).map(|value| value.re).collect();
                function(&mut line);
                block[first..]
                    .iter_mut()
                    .step_by(inner)
                    .zip(line)
                    .for_each(|(value, new)| *value = new.into());
            }
        }
        result
    }

    fn positions(&self) -> Self {
        Self {
            shape: self.shape.clone(),
            values: (0..self.values.len()).map(|at| (at as f64).into()).collect(),
        }
    }
}

/// A range of `count` of the coordinates below `len`, in either direction, and those coordinates.
fn random_range(len: usize, count: usize, random: &mut Random) -> (Index, Vec<Option<usize>>) {
    let step = 1 + random.below(((len - 1) / (count - 1).max(1)).clamp(1, 3));
    let low = random.below(len - (count - 1) * step);
    let high = low + (count - 1) * step;
    let rising = (low..=high).step_by(step).map(Some);
    if random.below(3) > 0 {
        return (
            Index::range(Some(low as isize - len as isize), Some(high as isize + 1), step as isize),
            rising.collect(),
        );
    }
    let mut falling: Vec<_> = rising.collect();
    falling.reverse();
    (Index::range(Some(high as isize), (low > 0).then(|| low as isize - 1), -(step as isize)), falling)
}

/// Most of each axis.
fn random_lens(shape: &[usize], random: &mut Random) -> Vec<usize> {
    shape.iter().map(|&len| len - random.below(len) / (1 + random.below(4))).collect()
}

fn random_slice(model: &Model, lens: &[usize], random: &mut Random) -> (Vec<Index>, Model) {
    let mut indices = Vec::new();
    let mut sliced = model.clone();
    for (axis, &count) in lens.iter().enumerate() {
        let (index, coordinates) = random_range(model.shape[axis], count, random);
        indices.push(index);
        sliced = sliced.pick(axis, &coordinates);
    }
    (indices, sliced)
}

/// Indices from either end, and the coordinates that they stand for.
async fn random_indices(
    devices: &Devices,
    len: usize,
    count: usize,
    random: &mut Random,
) -> Result<(Array, Vec<Option<usize>>)> {
    let indices: Vec<_> = (0..count).map(|_| random.below(2 * len) as i32 - len as i32).collect();
    let coordinates = indices.iter().map(|index| Some(index.rem_euclid(len as i32) as usize)).collect();
    Ok((Array::from_vec(devices, &[count], indices).await?, coordinates))
}

/// One more operation that leaves the number of axes, and no axis empty.
async fn extend(devices: &Devices, (x, model): (Expr, Model), random: &mut Random) -> Result<(Expr, Model)> {
    let axis = random.below(model.shape.len());
    let along = axis as isize;
    let len = model.shape[axis];
    let dtype = x.dtype()?;
    let sum_of = |left: &Model, right: &Model, sign: f64| {
        Model::combine(&[left, right], |both| both[0] + sign * both[1])
    };
    let choice = random.below(13);
    println!("operation {choice} along axis {axis} of {:?}", model.shape);
    Ok(match choice {
        0 | 1 => {
            let lens = random_lens(&model.shape, random);
            let [(left, p), (right, q)] = [(); 2].map(|()| random_slice(&model, &lens, random));
            (x.slice(left) - x.slice(right), sum_of(&p, &q, -1.0))
        }
        2 => {
            let shift = random.below(4 * len) as isize - 2 * len as isize;
            let coordinates: Vec<_> =
                (0..len as isize).map(|at| Some((at - shift).rem_euclid(len as isize) as usize)).collect();
            (roll(&x, shift, along) + &x, sum_of(&model.pick(axis, &coordinates), &model, 1.0))
        }
        3 => {
            let mut widths = vec![[0; 2]; model.shape.len()];
            widths[axis] = [random.below(3), random.below(3)];
            let mode = random.below(3);
            let source = |at: isize| match mode {
                0 => (0..len as isize).contains(&at).then_some(at as usize),
                1 => Some(at.clamp(0, len as isize - 1) as usize),
                _ => Some(at.rem_euclid(len as isize) as usize),
            };
            let coordinates: Vec<_> =
                (-(widths[axis][0] as isize)..(len + widths[axis][1]) as isize).map(source).collect();
            (
                pad(x, &widths, [Pad::Constant(7.into()), Pad::Edge, Pad::Wrap][mode].clone()),
                model.pick(axis, &coordinates),
            )
        }
        4 => {
            let coordinates: Vec<_> = (0..len).rev().chain(0..len.min(3)).map(Some).collect();
            let mut first_three = vec![Index::from(..); axis];
            first_three.push((..3).into());
            (concatenate([flip(&x, &[along]), x.slice(first_three)], along), model.pick(axis, &coordinates))
        }
        5 => {
            let mut order: Vec<_> = (0..model.shape.len()).collect();
            order.swap(axis, random.below(model.shape.len()));
            order.rotate_left(random.below(2).min(model.shape.len()));
            let shape: Vec<_> = order.iter().map(|&axis| model.shape[axis]).collect();
            let source = |index: &[usize]| {
                (0..order.len())
                    .map(|axis| index[order.iter().position(|&own| own == axis).unwrap()])
                    .collect::<Vec<_>>()
            };
            let axes: Vec<_> = order.iter().map(|&axis| axis as isize).collect();
            (permute_dims(x, &axes), Model::new(&shape, |index| model.at(&source(index))))
        }
        6 => {
            let mut kept = model.shape.clone();
            kept[axis] = 1;
            let greatest =
                model.fold(axis, |line| line.iter().fold(f64::MIN, |most, value| value.re.max(most)).into());
            (&x - expand_dims(max_along(&x, &[along]), along), sum_of(&model, &greatest.shaped(&kept), -1.0))
        }
        7 => {
            let running = |line: &mut Vec<f64>| (1..line.len()).for_each(|at| line[at] += line[at - 1]);
            let signs = Model::combine(&[&model], |own| f64::from(own[0].re > 0.0).into());
            (cumsum(cast(greater(x, 0), dtype), along), signs.map_lines(axis, running))
        }
        8 => (sort(x, along), model.map_lines(axis, |line| line.sort_by(f64::total_cmp))),
        9 => {
            let order = |line: &mut Vec<f64>| {
                let mut indices: Vec<_> = (0..line.len()).collect();
                indices.sort_by_key(|&at| line[at] as i64);
                *line = indices.into_iter().map(|at| at as f64).collect();
            };
            (cast(argsort(x, along), dtype), model.map_lines(axis, order))
        }
        10 => {
            let first_greatest = |line: &mut Vec<f64>| {
                let place = (0..line.len()).rev().max_by_key(|&at| line[at] as i64).unwrap();
                line.iter_mut().for_each(|value| *value += place as f64);
            };
            (
                &x + cast(expand_dims(argmax_along(&x, along), along), dtype),
                model.map_lines(axis, first_greatest),
            )
        }
        _ => {
            let count = if choice == 11 { len } else { 1 + random.below(3) };
            let (indices, coordinates) = random_indices(devices, len, count, random).await?;
            (take(x, indices, along), model.pick(axis, &coordinates))
        }
    })
}

/// An array with up to about `size` elements.
async fn random_array(devices: &Devices, size: usize, random: &mut Random) -> Result<(Array, Model)> {
    let axes = 1 + random.below(3);
    let side = (size as f64).powf(1.0 / axes as f64) as usize;
    let shape: Vec<_> =
        (0..axes).map(|_| if random.below(9) == 0 { 1 } else { side / 2 + random.below(side) }).collect();
    let model = whole_numbers(&shape, 20, random);
    Ok((model.upload(devices, [DType::I32, DType::F32, DType::F64][random.below(3)]).await?, model))
}

pub(crate) async fn random_chain(devices: &Devices, size: usize, seed: u64) -> Result<()> {
    println!("seed {seed}");
    let mut random = Random::new(seed);
    let (array, model) = random_array(devices, size, &mut random).await?;
    let mut both = (Expr::from(array), model);
    for _ in 0..4 {
        both = extend(devices, both, &mut random).await?;
    }
    let (x, model) = both;
    model.check_to(&x.eval().await?, 0.0).await?;
    let axis = random.below(model.shape.len());
    let totals = sum_along(cast(x, DType::I64), &[axis as isize]).eval().await?;
    model.fold(axis, |line| line.iter().sum()).check_to(&totals, 0.0).await
}

pub(crate) async fn random_assignments(devices: &Devices, size: usize, seed: u64) -> Result<()> {
    println!("seed {seed}");
    let mut random = Random::new(seed);
    let (mut array, mut model) = random_array(devices, size, &mut random).await?;
    for _ in 0..5 {
        let kept = (random.below(3) == 0).then(|| (array.clone(), model.clone()));
        let choice = random.below(7);
        println!("assignment {choice} to {array:?}");
        let lens = if choice == 0 { model.shape.clone() } else { random_lens(&model.shape, &mut random) };
        let (mut indices, mut places) = random_slice(&model.positions(), &lens, &mut random);
        let (source, mut values) = random_slice(&model, &lens, &mut random);
        let mut value = array.slice(source);
        if choice >= 4 {
            let axis = random.below(model.shape.len());
            let count = 1 + random.below(3 * model.shape[axis]);
            let (listed, coordinates) =
                random_indices(devices, model.shape[axis], count, &mut random).await?;
            indices = vec![Index::from(..); axis];
            indices.push(listed.into());
            places = model.positions().pick(axis, &coordinates);
            values = whole_numbers(&places.shape, 5, &mut random);
            value = values.upload(devices, array.dtype()).await?.into();
        } else if choice == 3 {
            values = whole_numbers(&lens[1..], 5, &mut random);
            value = values.upload(devices, array.dtype()).await?.into();
        }

        let values = Model::combine(&[&places, &values], |both| both[1]);
        let old = model.values.clone();
        for (place, &value) in places.values.iter().zip(&values.values) {
            let place = place.re as usize;
            model.values[place] = match choice {
                2 | 3 => old[place] - value,
                5 | 6 => model.values[place] + value,
                _ => value,
            };
        }
        match choice {
            2 | 3 => array.update(indices, |old| old - value).await?,
            5 | 6 => array.add_at(indices, value).await?,
            _ => array.assign(indices, value).await?,
        }
        model.check_to(&array, 0.0).await?;
        if let Some((clone, before)) = kept {
            before.check_to(&clone, 0.0).await?;
        }
    }
    Ok(())
}

/// What depends on the data for its shape, of a vector of `len` elements.
async fn sets(devices: &Devices, len: usize, seed: u64) -> Result<()> {
    let mut random = Random::new(seed);
    let bound = 1 + random.below(len);
    let values: Vec<_> = (0..len).map(|_| random.below(bound) as i64).collect();
    let x = Array::from_vec(devices, &[len], values.clone()).await?;
    let mut counts = vec![0i64; *values.iter().max().unwrap() as usize + 1];
    values.iter().for_each(|&value| counts[value as usize] += 1);

    let odd: Vec<_> = values.iter().copied().filter(|value| value % 2 == 1).collect();
    assert_eq!(x.index(s![equal(&x % 2, 1)]).await?.to_vec::<i64>().await?, odd);
    assert_eq!(bincount(&x, None, 0).await?.to_vec::<i64>().await?, counts);
    let weighted: Vec<_> =
        (0..).zip(&counts).map(|(value, &count)| Z::from((value * count) as f64)).collect();
    Model { shape: vec![counts.len()], values: weighted }
        .check_to(&bincount(&x, Some((&x).into()), 0).await?, 0.0)
        .await?;
    let (distinct, occurrences) = unique_counts(&x).await?;
    let present = || (0..).zip(&counts).filter(|(_, count)| **count > 0);
    assert!(distinct.to_vec::<i64>().await?.into_iter().eq(present().map(|(value, _)| value)));
    assert!(occurrences.to_vec::<i64>().await?.iter().eq(present().map(|(_, count)| count)));
    let pairs: Vec<_> = (0..3)
        .map(|bin| counts.iter().skip(2 * bin).take(if bin == 2 { 3 } else { 2 }).sum::<i64>())
        .collect();
    assert_eq!(histogram(&x, Bins::Between(3, [0.0, 6.0]), None).await?.0.to_vec::<i64>().await?, pairs);
    Ok(())
}

async fn some_of_each(devices: &Devices, size: usize, count: u64) -> Result<()> {
    for seed in seeds(count) {
        random_chain(devices, size, size as u64 + seed).await?;
        random_assignments(devices, size, size as u64 + seed).await?;
        if seed % 8 == 0 {
            sets(devices, size, seed).await?;
        }
    }
    Ok(())
}

#[test]
fn they_match_the_model_on_one_two_and_three_shards() {
    on_every_backend(|backend| {
        // Each takes a compiler's time on the others.
        let count = match backend.backend() {
            "reference" => 100,
            "cuda" => 16,
            "sim" => 8,
            _ => 2,
        };
        for setting in [ONE, UNEVEN, WITH_AN_EMPTY_RANK] {
            setting.run(backend, &async |devices| some_of_each(devices, 200, count).await)?;
        }
        Ok(())
    });
}

#[test]
fn they_match_the_model_under_a_budget() {
    on_every_backend(|backend| {
        let count = if matches!(backend.backend(), "reference" | "cuda") { 12 } else { 1 };
        let settings = [
            ONE.within(128 << 10),
            Setting { weights: &[2, 1], ..ONE }.within(96 << 10),
            WITH_AN_EMPTY_RANK.within(96 << 10),
        ];
        for setting in &settings[if count == 1 { 1..2 } else { 0..3 }] {
            setting.run(backend, &async |devices| some_of_each(devices, 6000, count).await)?;
        }
        Ok(())
    });
}

#[test]
fn they_match_the_model_where_many_threads_share_a_launch() {
    on_the_cpu(&[UNEVEN], async |devices| some_of_each(devices, 120_000, 3).await);
}
