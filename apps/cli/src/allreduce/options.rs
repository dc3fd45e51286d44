//! The flags of `wakeline allreduce`.

use std::ops::RangeInclusive;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use wakeline_allreduce::{Algorithm, ReduceOp};

use crate::{report, size};

#[derive(Args)]
pub(crate) struct AllreduceOptions {
    /// The first size, for each rank [default: 24KiB]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    min_bytes: Option<usize>,

    /// Sizes double up to this [default: 48MiB]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    max_bytes: Option<usize>,

    /// The type of the elements
    #[arg(long, value_enum, default_value = "f32")]
    pub(super) dtype: Dtype,

    /// How elements are combined
    #[arg(long, value_enum, default_value = "sum")]
    pub(super) op: Operation,

    /// How the data moves; auto chooses for each size, and the report says what
    #[arg(long, default_value = "auto", value_name = "NAME")]
    #[arg(value_parser = PossibleValuesParser::new(Algorithm::ALL.iter().map(|algorithm| algorithm.name()))
        .try_map(|name| name.parse::<Algorithm>()))]
    pub(super) algorithm: Algorithm,

    /// What to run; a size is that of the whole array, and a root is rank 0
    #[arg(long, value_enum, default_value = "allreduce")]
    pub(super) collective: Collective,

    /// Count each N consecutive ranks as a node of their own
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) ranks_per_node: Option<u64>,

    /// Time the calls themselves, and not replays of a recording
    #[arg(long)]
    pub(super) no_replay: bool,

    /// Use ordinary buffers, and not ones that all processes map
    #[arg(long)]
    pub(super) no_map: bool,

    /// Chooses the data
    #[arg(long, default_value_t = 0)]
    pub(super) seed: u64,
}

impl AllreduceOptions {
    /// A default bound gives way to one that was passed.
    pub(super) fn sizes(&self) -> RangeInclusive<usize> {
        let least = self.min_bytes.unwrap_or(self.max_bytes.unwrap_or(usize::MAX).min(24 << 10));
        let most = self.max_bytes.unwrap_or(least.max(48 << 20));
        if least > most {
            report::wrong_usage(&format!("--min-bytes ({least}) is more than --max-bytes ({most})"));
        }
        least..=most
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Dtype {
    F16,
    Bf16,
    F32,
    F64,
    I8,
    U8,
    I32,
    U32,
    I64,
    U64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Operation {
    Sum,
    #[value(alias = "prod")]
    Product,
    Min,
    Max,
    #[value(alias = "avg")]
    Average,
}

impl From<Operation> for ReduceOp {
    fn from(op: Operation) -> Self {
        match op {
            Operation::Sum => Self::Sum,
            Operation::Product => Self::Product,
            Operation::Min => Self::Min,
            Operation::Max => Self::Max,
            Operation::Average => Self::Average,
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Collective {
    Allreduce,
    ReduceScatter,
    Allgather,
    Broadcast,
    Reduce,
}

impl Collective {
    pub(super) fn reduces(self) -> bool {
        !matches!(self, Self::Allgather | Self::Broadcast)
    }

    pub(super) fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce)
    }

    /// What the busiest link must carry for each byte of the array, by which nccl-tests gets its bus bandwidth.
    pub(super) fn traffic(self, ranks: usize) -> f64 {
        let others = (ranks - 1) as f64 / ranks as f64;
        match self {
            Self::Allreduce => 2.0 * others,
            Self::ReduceScatter | Self::Allgather => others,
            Self::Broadcast | Self::Reduce => 1.0,
        }
    }
}

/// As it is written on the command line.
pub(super) fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().map_or(String::new(), |value| value.get_name().to_owned())
}
