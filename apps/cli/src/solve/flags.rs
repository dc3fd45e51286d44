//! The flags of `wakeline solve`.

use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};
use wakeline_spmv::{AutoOptions, IluOptions, Method, Options, PreconditionerKind, Scalar};

use crate::arguments::tolerance;
use crate::files::ReadOptions;
use crate::matrix::MatrixOptions;

#[derive(Args)]
pub(crate) struct SolveOptions {
    #[command(flatten)]
    pub(super) matrix: MatrixOptions,

    /// The method; both kinds of CG need a symmetric definite matrix, and MINRES a symmetric one
    #[arg(long, value_enum, default_value = "auto")]
    pub(super) method: MethodName,

    /// The preconditioner
    #[arg(long, value_enum, default_value = "auto")]
    pub(super) precond: PreconditionerName,

    /// Stop at a residual of this times the norm of b [default: 1e-8; in f32 1e-5, or up to 1e-3 if it stalls]
    #[arg(long, value_parser = tolerance, allow_negative_numbers = true)]
    pub(super) rtol: Option<f64>,

    /// Or at this residual
    #[arg(long, default_value = "0", value_parser = tolerance, allow_negative_numbers = true)]
    pub(super) atol: f64,

    /// The most iterations
    #[arg(long, default_value_t = 100_000, value_name = "N")]
    pub(super) max_iter: u64,

    /// The right-hand side, or one in each column, as .npy, text, CSV or Matrix Market [default: the matrix times ones]
    #[arg(long, value_name = "FILE")]
    pub(super) rhs: Option<PathBuf>,

    /// The initial guess, in the same shape and formats [default: zero]
    #[arg(long, value_name = "FILE")]
    pub(super) guess: Option<PathBuf>,

    /// Write the solution to this .npy file; if it has not converged and the file exists, to NAME.partial.npy
    #[arg(long, value_name = "FILE")]
    pub(super) output: Option<PathBuf>,

    /// The iterations after which GMRES restarts
    #[arg(long, default_value_t = 30, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    pub(super) restart: u16,

    /// The unknowns at a node for multigrid, or the rows in a block of block-jacobi [default: 1, and 4]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=64))]
    pub(super) block_size: Option<u16>,

    /// For multigrid, a table whose columns the matrix takes nearly to zero
    #[arg(long, value_name = "FILE")]
    pub(super) near_null_space: Option<PathBuf>,

    /// For multigrid on elasticity, a table with the 2 or 3 coordinates of each node, or of each row
    #[arg(long, value_name = "FILE", conflicts_with = "near_null_space")]
    pub(super) coordinates: Option<PathBuf>,

    /// For a singular symmetric matrix, `constant` or a table of null vectors, which are projected out of b and x
    #[arg(long, value_name = "constant|FILE")]
    pub(super) null_space: Option<PathBuf>,

    /// The share of its row below which ilu drops an entry
    #[arg(long, default_value = "1e-3", value_name = "SHARE", value_parser = tolerance, allow_negative_numbers = true)]
    pub(super) drop_tolerance: f64,

    /// The couplings by which the ranks' parts of ilu overlap
    #[arg(long, default_value_t = 2, value_name = "N", value_parser = value_parser!(u16).range(0..=16))]
    pub(super) overlap: u16,

    /// The terms of chebyshev
    #[arg(long, default_value_t = 4, value_name = "N", value_parser = value_parser!(u16).range(1..=32))]
    pub(super) degree: u16,

    /// Report the relative residual after every iteration
    #[arg(long)]
    pub(super) history: bool,

    #[command(flatten)]
    pub(super) reading: ReadOptions,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum MethodName {
    Auto,
    Cg,
    PipelinedCg,
    Minres,
    Bicgstab,
    Gmres,
    Fgmres,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum PreconditionerName {
    Auto,
    None,
    Jacobi,
    BlockJacobi,
    Chebyshev,
    #[value(alias = "amg")]
    Multigrid,
    Ilu,
    Lu,
}

impl SolveOptions {
    /// The options that any method has.
    pub(super) fn for_method(&self) -> Options {
        let options = Options::default().atol(self.atol).max_iter(self.max_iter).restart(self.restart.into());
        match self.rtol {
            Some(rtol) => options.rtol(rtol),
            None => options,
        }
    }

    /// All but multigrid's, which need files to be read.
    pub(super) fn for_solver<'a, T: Scalar>(&self) -> AutoOptions<'a, T> {
        let ilu = IluOptions::default().drop_tolerance(self.drop_tolerance).overlap(self.overlap.into());
        let mut options = AutoOptions::default().solver(self.for_method()).ilu(ilu);
        if let Some(method) = self.named_method() {
            options = options.method(method);
        }
        if let Some(preconditioner) = self.named_preconditioner() {
            options = options.preconditioner(preconditioner);
        }
        options
    }

    fn named_method(&self) -> Option<Method> {
        Some(match self.method {
            MethodName::Auto => return None,
            MethodName::Cg => Method::Cg,
            MethodName::PipelinedCg => Method::PipelinedCg,
            MethodName::Minres => Method::Minres,
            MethodName::Bicgstab => Method::BiCgStab,
            MethodName::Gmres => Method::Gmres,
            MethodName::Fgmres => Method::FlexibleGmres,
        })
    }

    fn named_preconditioner(&self) -> Option<PreconditionerKind> {
        Some(match self.precond {
            PreconditionerName::Auto => return None,
            PreconditionerName::None => PreconditionerKind::None,
            PreconditionerName::Jacobi => PreconditionerKind::Jacobi,
            PreconditionerName::BlockJacobi => {
                PreconditionerKind::BlockJacobi(self.block_size.unwrap_or(4).into())
            }
            PreconditionerName::Chebyshev => PreconditionerKind::Chebyshev(self.degree.into()),
            PreconditionerName::Multigrid => PreconditionerKind::Multigrid,
            PreconditionerName::Ilu => PreconditionerKind::Ilu,
            PreconditionerName::Lu => PreconditionerKind::Lu,
        })
    }

    /// The rows of a node, if multigrid may be chosen and the flag gives them.
    pub(super) fn node_rows(&self) -> Option<usize> {
        let may_be_multigrid =
            matches!(self.precond, PreconditionerName::Auto | PreconditionerName::Multigrid);
        self.block_size.filter(|_| may_be_multigrid).map(usize::from)
    }
}
