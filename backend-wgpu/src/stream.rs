//! The one order of all a context's work.
//!
//! wgpu has one queue, so every Wakeline queue adds its commands to the same *open* batch, and a wait between two queues costs nothing.
//! A submission takes as long as dozens of launches. So the open batch is submitted only when it is full, when an event is recorded, or when
//! the device would otherwise be idle. A thread waits for each submitted batch in turn, and sleeps while there is none.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use wakeline_core::host::delay_exit;
use wakeline_core::{Error, Result};
use wgpu::{Buffer, BufferUsages, MapMode};

use crate::batch::{Batch, Clock, Command, Delivery, MAX_STAMPS, Staged, Submitted};
use crate::context::{Gpu, refused};
use crate::event::{WgpuEvent, WgpuStamp};
use crate::staging::{self, StagingPool};

/// The most in a batch. It cannot have more stamps than commands.
pub(crate) const PARAMETER_BYTES: usize = 64 << 10;
const MAX_COMMANDS: usize = MAX_STAMPS;
/// How long an idle device waits for more commands to join the first.
const LINGER: Duration = Duration::from_micros(100);

/// What others may wait for in a batch.
#[derive(Default)]
struct Effects {
    events: Vec<WgpuEvent>,
    /// The host addresses that its downloads write.
    host_writes: Vec<Range<usize>>,
    staged_bytes: usize,
}

#[derive(Default)]
struct State {
    open: Option<(Batch, Effects)>,
    /// Oldest first. The thread has taken the first batch while it waits for that.
    submitted: VecDeque<(Option<Submitted>, Effects)>,
    is_closing: bool,
}

impl State {
    fn effects(&self) -> impl Iterator<Item = &Effects> {
        self.submitted.iter().map(|(_, effects)| effects).chain(self.open.iter().map(|(_, effects)| effects))
    }
}

pub(crate) struct Stream {
    gpu: Arc<Gpu>,
    state: Mutex<State>,
    /// For the thread, and for callers that wait for a batch to end.
    has_work: Condvar,
    has_progressed: Condvar,
    fault: OnceLock<Error>,
    pool: StagingPool,
    clock: OnceLock<Clock>,
}

/// The stream's thread, which ends with this once all work has.
pub(crate) struct Worker(Arc<Stream>, Option<JoinHandle<()>>);

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.state.lock().is_closing = true;
        self.0.has_work.notify_one();
        if let Some(thread) =
            self.1.take().filter(|thread| thread.thread().id() != std::thread::current().id())
        {
            _ = thread.join();
        }
    }
}

/// wgpu panics for some faults of the device.
fn guarded<T>(calls: impl FnOnce() -> Result<T>) -> Result<T> {
    wakeline_core::backend::catch_panic(calls)
        .unwrap_or_else(|panic| Err(Error::DeviceFault(format!("wgpu {panic}"))))
}

impl Stream {
    pub(crate) fn start(gpu: Arc<Gpu>) -> Result<(Arc<Self>, Worker)> {
        let (state, has_work, has_progressed, fault, pool, clock) = Default::default();
        let stream = Arc::new(Self { gpu, state, has_work, has_progressed, fault, pool, clock });
        let own = stream.clone();
        let thread = std::thread::Builder::new().name("wakeline-wgpu".into()).spawn(move || own.work());
        let thread = thread.map_err(|error| Error::System(format!("a thread could not start: {error}")))?;
        Ok((stream.clone(), Worker(stream, Some(thread))))
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    fn work(&self) {
        let mut state = self.state.lock();
        loop {
            let has_work = state.open.is_some() || !state.submitted.is_empty();
            let _running = has_work.then(|| MutexGuard::unlocked(&mut state, delay_exit));
            if let Some((first, _)) = state.submitted.front_mut() {
                let batch = first.take().filter(|_| self.check().is_ok());
                let finish = || batch.map_or(Ok(()), |batch| batch.finish(&self.gpu, &self.pool));
                if let Err(fault) = MutexGuard::unlocked(&mut state, || guarded(finish)) {
                    self.fault.get_or_init(|| fault);
                }
                let (_, effects) = state.submitted.pop_front().expect("only this thread removes one");
                if state.submitted.is_empty() {
                    self.submit(&mut state);
                }
                self.has_progressed.notify_all();
                MutexGuard::unlocked(&mut state, || {
                    effects.events.iter().for_each(|event| event.resolve(self.check()))
                });
            } else if state.open.is_some() {
                if self.has_work.wait_for(&mut state, LINGER).timed_out() {
                    self.submit(&mut state);
                }
            } else if state.is_closing {
                return;
            } else if !has_work {
                self.has_work.wait(&mut state);
            }
        }
    }

    /// Submits the open batch, if there is one. A failure is a fault, which its events report.
    fn submit(&self, state: &mut State) {
        let Some((batch, effects)) = state.open.take() else { return };
        let submitted =
            self.check().and_then(|()| guarded(|| batch.submit(&self.gpu, &self.pool, self.clock.get())));
        state
            .submitted
            .push_back((submitted.map_err(|fault| self.fault.get_or_init(|| fault)).ok(), effects));
        self.has_work.notify_one();
    }

    fn open<'a>(&self, state: &'a mut State) -> &'a mut (Batch, Effects) {
        if state.open.is_none() && state.submitted.is_empty() {
            self.has_work.notify_one();
        }
        state.open.get_or_insert_default()
    }

    fn add(&self, state: &mut State, command: Command) {
        let (batch, effects) = self.open(state);
        batch.commands.push(command);
        if batch.commands.len() == MAX_COMMANDS || effects.staged_bytes >= staging::MAX_BYTES {
            self.submit(state);
        }
    }

    /// Adds a command, which gets the place of its uniform block.
    pub(crate) fn push(&self, block: &[u8], command: impl FnOnce(u32) -> Command) -> Result<()> {
        self.check()?;
        let mut state = self.state.lock();
        let alignment = self.gpu.limits.min_uniform_buffer_offset_alignment as usize;
        let start_in = |state: &mut State| self.open(state).0.parameters.len().next_multiple_of(alignment);
        if start_in(&mut state) + block.len() > PARAMETER_BYTES {
            self.submit(&mut state);
        }
        let start = start_in(&mut state);
        let parameters = &mut self.open(&mut state).0.parameters;
        parameters.resize(start, 0);
        parameters.extend(block);
        self.add(&mut state, command(start as u32));
        Ok(())
    }

    /// Blocks while `must_wait` holds, which only the end of a batch can change.
    fn wait_while(&self, must_wait: impl Fn(&State) -> bool) -> Result<()> {
        let mut state = self.state.lock();
        while must_wait(&state) {
            self.submit(&mut state);
            self.has_progressed.wait(&mut state);
        }
        self.check()
    }

    fn take_staging(&self, mode: MapMode, bytes: usize) -> Result<Buffer> {
        self.wait_while(|state| {
            state.effects().map(|effects| effects.staged_bytes).sum::<usize>() >= staging::BUDGET
        })?;
        self.pool.take(&self.gpu, mode, bytes)
    }

    /// Adds a copy of `bytes` to `offset` in a buffer, both multiples of 4. `fill` writes them at once, from the `host` addresses. So this
    /// first waits for any download to there.
    pub(crate) fn upload(
        &self,
        host: Range<usize>,
        (to, offset): (&Buffer, usize),
        bytes: usize,
        fill: impl FnOnce(wgpu::WriteOnly<'_, [u8]>),
    ) -> Result<()> {
        let overlaps = |written: &Range<usize>| written.start < host.end && host.start < written.end;
        self.wait_while(|state| state.effects().any(|effects| effects.host_writes.iter().any(overlaps)))?;
        let buffer = self.take_staging(MapMode::Write, bytes)?;
        let mapped = buffer.get_mapped_range_mut(..bytes as u64);
        let record = |error| self.fault.get_or_init(|| Error::DeviceFault(format!("wgpu: {error}"))).clone();
        fill(mapped.map_err(record)?.slice(..));
        buffer.unmap();
        let copy = Command::Copy { from: (buffer.clone(), 0), to: (to.clone(), offset), bytes };
        self.add_staged(copy, Staged { buffer, delivery: None }, 0..0);
        Ok(())
    }

    /// Adds a copy of a range of whole words to the host, where `delivery` writes the `host` addresses.
    pub(crate) fn download(
        &self,
        from: &Buffer,
        range: Range<usize>,
        host: Range<usize>,
        delivery: Delivery,
    ) -> Result<()> {
        let bytes = range.len();
        let buffer = self.take_staging(MapMode::Read, bytes)?;
        let copy = Command::Copy { from: (from.clone(), range.start), to: (buffer.clone(), 0), bytes };
        self.add_staged(copy, Staged { buffer, delivery: Some((bytes, delivery)) }, host);
        Ok(())
    }

    fn add_staged(&self, copy: Command, staged: Staged, host_write: Range<usize>) {
        let mut state = self.state.lock();
        let (batch, effects) = self.open(&mut state);
        effects.staged_bytes += staged.buffer.size() as usize;
        effects.host_writes.push(host_write);
        batch.staged.push(staged);
        self.add(&mut state, copy);
    }

    /// An event for the end of all work so far. Unless it `is_urgent`, more work may join its batch.
    pub(crate) fn event(&self, is_urgent: bool) -> WgpuEvent {
        let event = WgpuEvent::default();
        let mut state = self.state.lock();
        if is_urgent {
            self.submit(&mut state);
        }
        let State { open, submitted, .. } = &mut *state;
        match open.as_mut().map(|(_, effects)| effects).or(submitted.back_mut().map(|(_, effects)| effects)) {
            Some(effects) => effects.events.push(event.clone()),
            None => event.resolve(self.check()),
        }
        event
    }

    /// Lets `call` submit work of its own, after all work so far and before the next event.
    pub(crate) fn interpose(&self, call: impl FnOnce() -> Result<()>) -> Result<()> {
        self.submit(&mut self.state.lock());
        let outcome = self.check().and_then(|()| call());
        self.open(&mut self.state.lock());
        outcome
    }

    pub(crate) fn stamp(&self) -> Result<WgpuStamp> {
        if self.clock.get().is_none() {
            let descriptor = wgpu::QuerySetDescriptor {
                label: None,
                ty: wgpu::QueryType::Timestamp,
                count: MAX_STAMPS as u32,
            };
            let queries =
                self.gpu.checked(|| self.gpu.device.create_query_set(&descriptor)).map_err(refused)?;
            let ticks = self
                .gpu
                .buffer(8 * MAX_STAMPS, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)
                .map_err(refused)?;
            self.clock.get_or_init(|| Clock { queries, ticks });
        }
        let stamp = WgpuStamp {
            ticks: Arc::default(),
            nanoseconds_a_tick: self.gpu.queue.get_timestamp_period().into(),
        };
        self.push(&[], |_| Command::Stamp(stamp.ticks.clone()))?;
        Ok(stamp)
    }
}
