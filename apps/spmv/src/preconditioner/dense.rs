//! Small square matrices on the host, stored by row.

/// Gauss-Jordan elimination of a matrix that is stored by row, with pivots chosen relative to their rows' largest entries. An entry
/// that cancels but for rounding counts as zero. `None` if the matrix is singular or has a NaN.
pub(super) fn invert(mut a: Vec<f64>, side: usize) -> Option<Vec<f64>> {
    // What is left of an entry after all but this share has cancelled is rounding, and must not pass for a pivot.
    let noise = 8.0 * side as f64 * f64::EPSILON;
    let mut sizes: Vec<_> = a
        .chunks(side)
        .map(|row| row.iter().fold(f64::MIN_POSITIVE, |most, value| value.abs().max(most)))
        .collect();
    let mut inverse: Vec<_> = (0..side * side).map(|at| f64::from(at / side == at % side)).collect();
    for k in 0..side {
        let weight = |row: usize| a[row * side + k].abs() / sizes[row];
        let best = (k..side).max_by(|&left, &right| weight(left).total_cmp(&weight(right)))?;
        sizes.swap(k, best);
        let pivot = a[best * side + k];
        let factors: Vec<_> = (0..side).map(|row| a[if row == best { k } else { row } * side + k]).collect();
        for (matrix, noise) in [(&mut a, noise), (&mut inverse, 0.0)] {
            (0..side).for_each(|column| matrix.swap(k * side + column, best * side + column));
            let unit: Vec<_> = matrix[k * side..][..side].iter().map(|value| value / pivot).collect();
            for (row, values) in matrix.chunks_mut(side).enumerate() {
                values.iter_mut().zip(&unit).for_each(|(value, unit)| {
                    let rest = *value - factors[row] * unit;
                    *value = if row == k {
                        *unit
                    } else if rest.abs() < noise * value.abs() {
                        0.0
                    } else {
                        rest
                    }
                });
            }
        }
    }
    inverse.iter().chain(&a).all(|value| value.is_finite()).then_some(inverse)
}

#[test]
fn inversion_pivots_and_refuses_what_is_singular() {
    assert_eq!(invert(vec![0.0, 2.0, 4.0, 2.0], 2), Some(vec![-0.25, 0.25, 0.5, 0.0]));
    assert_eq!(
        [[1.0, 2.0, 2.0, 4.0], [1.0, f64::NAN, 0.0, 1.0], [0.0; 4]].map(|a| invert(a.into(), 2)),
        [None, None, None]
    );
    assert_eq!(
        [invert(vec![0.1, 0.3, 0.3, 0.9], 2), invert((1..10).map(f64::from).collect(), 3)],
        [None, None]
    );
    assert!(invert(vec![1e20, 1.0, 1e20, 2.0], 2).is_some());
}
