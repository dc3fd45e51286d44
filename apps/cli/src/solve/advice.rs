//! What to try next, after a solve that has failed or been slow.

use wakeline::{Error, Queue, Result, View};
use wakeline_spmv::{Attempt, DistributedMatrix, NullSpace, PreconditionerKind, Scalar, summarize};

use super::SolveOptions;

/// Multigrid takes fewer iterations than this on a problem that it knows enough about.
const SLOW: u64 = 80;

/// For a real system that has not converged, whose `b` has `count` columns. It is a collective.
pub(super) async fn after_failure<T: Scalar>(
    queue: &Queue,
    a: &mut DistributedMatrix<T>,
    (b, count): (View<'_, T>, usize),
    options: &SolveOptions,
) -> Result<Option<String>> {
    if options.null_space.is_none()
        && let Some(share) = share_along_null_constant(queue, a, b, count).await?
    {
        return Ok(Some(match options.rhs {
            Some(_) => format!(
                "the matrix takes a constant to zero, and no x gives the {share:.1e} of b that lies along it: --null-space constant leaves that out"
            ),
            None => "the matrix takes a constant to zero, so b = A·1 is only rounding: give --rhs".into(),
        }));
    }
    Ok((size_of::<T>() == 4).then(|| "try --dtype f64".into()))
}

/// `None` unless the matrix is symmetric and takes a constant to zero.
async fn share_along_null_constant<T: Scalar>(
    queue: &Queue,
    a: &mut DistributedMatrix<T>,
    b: View<'_, T>,
    count: usize,
) -> Result<Option<f64>> {
    let mut space = match NullSpace::new(a, &vec![T::ONE; a.local_rows()], 1).await {
        Err(Error::InvalidArgument(_)) => return Ok(None),
        space => space?,
    };
    let mut whole = queue.alloc(b.len())?;
    queue.copy(b, &mut whole)?;
    Ok(Some(space.norm_along(queue, b, count).await? / summarize(a.comm(), &whole).await?.norm2))
}

/// For multigrid that has been slow, and has been told nothing of the problem.
pub(super) fn on_multigrid(attempts: &[Attempt], options: &SolveOptions) -> Option<&'static str> {
    let is_slow = |attempt: &Attempt| {
        attempt.preconditioner == PreconditionerKind::Multigrid && attempt.iterations >= SLOW
    };
    let is_told = options.coordinates.is_some() || options.near_null_space.is_some();
    (!is_told && attempts.iter().any(is_slow))
        .then_some("multigrid was slow: give it --coordinates if this is elasticity, or --near-null-space")
}
