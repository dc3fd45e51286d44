//! Makes calls on one rank, and checks every byte of their buffers.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use wakeline::backend::Memory;
use wakeline::comm::Communicator;
use wakeline::{Buffer, Queue, Result};
use wakeline_allreduce::{Algorithm, Collectives, Number, Operands, Options, ReduceOp, bf16, f16};
use wakeline_tests::Random;

use crate::oracle::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Collective {
    Allreduce,
    ReduceScatter,
    Reduce,
    Allgather,
    Broadcast,
}

pub(crate) const COLLECTIVES: [Collective; 5] = [
    Collective::Allreduce,
    Collective::ReduceScatter,
    Collective::Reduce,
    Collective::Allgather,
    Collective::Broadcast,
];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    pub(crate) collective: Collective,
    pub(crate) of: Type,
    pub(crate) op: ReduceOp,
    pub(crate) len: usize,
}

impl Case {
    pub(crate) fn random(random: &mut Random, longest: usize) -> Self {
        let (collective, of, op) =
            (COLLECTIVES[random.below(5)], TYPES[random.below(10)], OPS[random.below(5)]);
        let bound = longest >> random.below(6);
        Self { collective, of, op, len: random.below(bound + 1) }
    }
}

/// One rank's form of one call. The round decides its data and its root, and on each rank whether it is in place and how its
/// views are aligned.
#[derive(Clone, Debug)]
struct Call {
    case: Case,
    algorithm: Algorithm,
    round: u64,
    root: usize,
    /// Within a longer buffer. There is no input in place.
    input: Option<Range<usize>>,
    output: Range<usize>,
}

/// The bytes of both buffers, before and after.
struct Submitted {
    call: Call,
    before: [Vec<u8>; 2],
    after: BoxFuture<'static, Result<[Vec<u8>; 2]>>,
}

/// Of an arena, for each buffer.
const SLOT_BYTES: usize = 32 << 10;

pub(crate) struct Rig {
    pub(crate) comm: Communicator,
    pub(crate) collectives: Collectives,
    pub(crate) queue: Queue,
    /// If there is one, the calls' buffers are cut from it.
    pub(crate) arena: Option<Arc<Buffer<u8>>>,
    submitted: Vec<Submitted>,
    rounds: u64,
    /// Of the results that all ranks get.
    digest: DefaultHasher,
}

impl Rig {
    pub(crate) async fn new(comm: &Communicator, options: Options) -> Result<Self> {
        let (collectives, queue) = (Collectives::with_options(comm, options).await?, comm.device().queue()?);
        Ok(Self {
            comm: comm.clone(),
            collectives,
            queue,
            arena: None,
            submitted: Vec::new(),
            rounds: 0,
            digest: DefaultHasher::new(),
        })
    }

    /// Those that the job can use, but for `Auto` and NCCL.
    pub(crate) fn algorithms(&self) -> Vec<Algorithm> {
        let ours = Algorithm::ALL
            .iter()
            .copied()
            .filter(|algorithm| ![Algorithm::Auto, Algorithm::Nccl].contains(algorithm));
        ours.filter(|&algorithm| self.collectives.check(algorithm).is_ok()).collect()
    }

    fn shard(&self, len: usize, rank: usize) -> Range<usize> {
        let size = self.comm.size();
        let start = (0..rank).map(|earlier| (len + size - 1 - earlier) / size).sum();
        start..start + (len + size - 1 - rank) / size
    }

    /// The parts of the whole array that this rank gives, and gets.
    fn parts(&self, Case { collective, len, .. }: Case, root: usize) -> [Range<usize>; 2] {
        let (shard, if_root) =
            (self.shard(len, self.comm.rank()), 0..if self.comm.rank() == root { len } else { 0 });
        assert_eq!(self.collectives.shard(len), shard);
        match collective {
            Collective::Allreduce => [0..len, 0..len],
            Collective::ReduceScatter => [0..len, shard],
            Collective::Reduce => [0..len, if_root],
            Collective::Allgather => [shard, 0..len],
            Collective::Broadcast => [if_root, 0..len],
        }
    }

    /// Makes the call, and leaves the checking to [`verify`](Self::verify).
    pub(crate) fn submit(&mut self, case: Case) -> Result<()> {
        self.rounds += 1;
        let (round, rank, Case { of, len, .. }) = (self.rounds, self.comm.rank(), case);
        let (root, own) = (hash(round) as usize % self.comm.size(), hash(round << 16 | rank as u64) as usize);
        let [gives, gets] = self.parts(case, root);
        let view = |salt: usize, len| {
            let offset = if hash(round) >> 40 & 1 == 0 { 0 } else { (own >> salt) % 17 };
            offset..offset + len
        };
        let (input, output) = match own % 2 {
            0 => (None, view(8, len)),
            _ => (Some(view(8, gives.len())), view(16, gets.len())),
        };

        let mut before = [input.clone().unwrap_or(0..0), output.clone()]
            .map(|view| vec![0xa5; (view.end + 19) * of.size()]);
        let (given, start) = input.as_ref().map_or((1, output.start + gives.start), |input| (0, input.start));
        for (bytes, index) in before[given][start * of.size()..].chunks_mut(of.size()).zip(gives) {
            bytes.copy_from_slice(&value(of, round, rank, index).to_le_bytes()[..of.size()]);
        }
        let call = Call {
            case,
            algorithm: self.collectives.algorithm_for(len * of.size()),
            round,
            root,
            input,
            output,
        };
        let typed = match of {
            F16 => Self::call::<f16>,
            BF16 => Self::call::<bf16>,
            F32 => Self::call::<f32>,
            F64 => Self::call::<f64>,
            I8 => Self::call::<i8>,
            U8 => Self::call::<u8>,
            I32 => Self::call::<i32>,
            U32 => Self::call::<u32>,
            I64 => Self::call::<i64>,
            _ => Self::call::<u64>,
        };
        let after = typed(self, &call, &before)?;
        self.submitted.push(Submitted { call, before, after });
        Ok(())
    }

    fn call<T: Number>(
        &self,
        call: &Call,
        before: &[Vec<u8>; 2],
    ) -> Result<BoxFuture<'static, Result<[Vec<u8>; 2]>>> {
        let upload = |which: usize| {
            let values = bytemuck::pod_collect_to_vec::<u8, T>(&before[which]);
            let Some(arena) = &self.arena else { return self.queue.upload_new(values) };
            let start = (2 * self.submitted.len() + which) * SLOT_BYTES;
            assert!(before[which].len() <= SLOT_BYTES && start + SLOT_BYTES <= arena.len());
            // SAFETY: the slot is in the arena, and the last call that had it has been verified.
            let mut slot = unsafe {
                self.queue.adopt_buffer(Memory::at(arena.raw().address + start), values.len(), arena.clone())
            }?;
            self.queue.upload(values, &mut slot).map(|_| slot)
        };
        let (x, mut y) = (upload(0)?, upload(1)?);
        let output = y.slice_mut(call.output.clone())?;
        let data: Operands<'_, T> = match call.input.clone() {
            Some(input) => (x.slice(input)?, output).into(),
            None => output.into(),
        };
        let (collectives, op, root) = (&self.collectives, call.case.op, call.root);
        let request = match call.case.collective {
            Collective::Allreduce => collectives.allreduce(op, data),
            Collective::ReduceScatter => collectives.reduce_scatter(op, data),
            Collective::Reduce => collectives.reduce(op, root, data),
            Collective::Allgather => collectives.allgather(data),
            Collective::Broadcast => collectives.broadcast(root, data),
        }?;
        // On a queue of their own, so that they do not hold up the next call's uploads.
        let queue = self.comm.device().queue()?;
        let (x, y) = (queue.download(&x)?, queue.download(&y)?);
        let bytes = |values: &[T]| bytemuck::cast_slice(values).to_vec();
        let both = async move {
            request.await?;
            Ok([bytes(&x.await?), bytes(&y.await?)])
        };
        Ok(both.boxed())
    }

    /// Checks the calls made so far, and that all ranks have had the same bits. Returns a digest of those.
    pub(crate) async fn verify(&mut self) -> Result<u64> {
        for Submitted { call, before, after } in std::mem::take(&mut self.submitted) {
            let [input, mut output] = after.await?;
            let (size, [_, gets]) = (call.case.of.size(), self.parts(call.case, call.root));
            let start = call.output.start + if call.input.is_some() { 0 } else { gets.start };
            let written = start * size..(start + gets.len()) * size;
            let context = || format!("rank {} of {} in {call:?}", self.comm.rank(), self.comm.size());

            self.check_values(&call, gets, &output[written.clone()])
                .unwrap_or_else(|wrong| panic!("{wrong} on {}", context()));
            if ![Collective::ReduceScatter, Collective::Reduce].contains(&call.case.collective) {
                output[written.clone()].hash(&mut self.digest);
            }
            output[written.clone()].copy_from_slice(&before[1][written]);
            assert!([input, output] == before, "something else was written on {}", context());
        }
        let digests = self.comm.allgather_value(self.digest.finish()).await?;
        assert!(digests.iter().all(|&digest| digest == digests[0]), "the ranks have different bits");
        Ok(digests[0])
    }

    fn check_values(&self, call: &Call, indices: Range<usize>, bytes: &[u8]) -> Result<(), String> {
        let (&Call { case: Case { collective, of, op, len }, algorithm, round, root, .. }, size) =
            (call, self.comm.size());
        let is_in_order =
            ![Algorithm::RecursiveDoubling, Algorithm::Hierarchical, Algorithm::Nccl].contains(&algorithm);
        let (ends, mut terms) =
            ((0..size).map(|rank| self.shard(len, rank).end).collect::<Vec<_>>(), vec![0; size]);
        for (index, bytes) in indices.zip(bytes.chunks(of.size())) {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            let got = u64::from_le_bytes(word);
            for (rank, term) in terms.iter_mut().enumerate() {
                *term = value(of, round, rank, index);
            }
            let is_right = match collective {
                Collective::Allgather => got == terms[ends.partition_point(|&end| end <= index)],
                Collective::Broadcast => got == terms[root],
                _ => of.accepts(got, op, &terms, is_in_order) || is_nccls_own_way(call, &terms),
            };
            if !is_right {
                return Err(format!("element {index} is {got:#x} from {terms:#x?}"));
            }
        }
        Ok(())
    }

    /// Runs the cases by each algorithm, a few at a time.
    pub(crate) async fn check_by(&mut self, algorithms: &[Algorithm], cases: &[Case]) -> Result<u64> {
        let mut digest = 0;
        for &algorithm in algorithms {
            self.collectives.set_algorithm(algorithm)?;
            for some in cases.chunks(10) {
                some.iter().try_for_each(|&case| self.submit(case))?;
                digest = self.verify().await?;
            }
        }
        Ok(digest)
    }

    pub(crate) async fn check(&mut self, cases: &[Case]) -> Result<u64> {
        self.check_by(&self.algorithms(), cases).await
    }
}

fn value(of: Type, round: u64, rank: usize, index: usize) -> u64 {
    of.sample(hash(round << 44 ^ (rank as u64) << 34 ^ index as u64))
}

/// NCCL's min and max pass over a NaN.
fn is_nccls_own_way(call: &Call, terms: &[u64]) -> bool {
    call.algorithm == Algorithm::Nccl
        && [ReduceOp::Min, ReduceOp::Max].contains(&call.case.op)
        && terms.iter().any(|&term| call.case.of.is_nan(term))
}

/// Every type and operation in an allreduce, and each other collective for each type.
pub(crate) fn every_type_and_operation() -> Vec<Case> {
    let allreduce = TYPES.iter().flat_map(|&of| OPS.map(|op| (Collective::Allreduce, of, op)));
    let others = TYPES
        .iter()
        .enumerate()
        .flat_map(|(turn, &of)| (1..5).map(move |n| (COLLECTIVES[n], of, OPS[(turn + n) % 5])));
    let with_len = |(turn, (collective, of, op))| Case {
        collective,
        of,
        op,
        len: 130 + hash(turn as u64) as usize % 200,
    };
    allreduce.chain(others).enumerate().map(with_len).collect()
}

pub(crate) fn random_cases(seed: u64, count: usize, longest: usize) -> Vec<Case> {
    let mut random = Random::new(seed);
    (0..count).map(|_| Case::random(&mut random, longest)).collect()
}
