//! Passes over one rank's rows. Whatever the [layout](crate::layout) lets stay on the device is loaded once.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use futures::TryStreamExt;
use wakeline_core::{Buffer, DeviceKind, Result, View};

use crate::assign::sketch::{Sketch, Sketcher};
use crate::block::{Block, Extras, Preparer};
use crate::frame::Rows;
use crate::inspect::{Inspector, Spread};
use crate::layout::{DEPTH, Layout, Needs, Tier};
use crate::{Batch, Points, Prefetch, Prefetcher, Resources};

/// What stays of one batch.
#[derive(Default)]
struct Kept {
    /// Rows that are used in place have no values here.
    values: Option<Buffer<u8>>,
    extras: Option<Extras>,
    sketch: Option<Sketch>,
}

/// What a pass is for.
#[derive(Clone, Copy)]
pub(crate) struct Pass {
    /// Whether batches of which only a copy stays are loaded again. If not, they are left out.
    pub(crate) is_whole: bool,
    pub(crate) needs_sketches: bool,
}

pub(crate) struct Dataset<'a> {
    pub(crate) rows: Rows<'a>,
    pub(crate) layout: Layout,
    pub(crate) centre: Arc<Buffer<u8>>,
    pub(crate) scale: f64,
    pub(crate) typical: Option<f64>,
    /// Known after the first pass.
    pub(crate) spread: Option<Spread>,
    /// In order.
    kept: Vec<Kept>,
    prefetcher: Prefetcher,
    depth: usize,
    /// The batches that the prefetcher will give next.
    requested: VecDeque<u64>,
    /// The next batch of the pass to give, and the next to think of requesting.
    cursor: (u64, u64),
    pass: Pass,
    has_looked_ahead: bool,
    /// The one that was given last.
    lent: Option<Batch>,
    preparer: Preparer,
    extras: Extras,
    sketcher: Option<Sketcher>,
    sketch: Option<Sketch>,
    inspector: Option<Inspector>,
    /// Whether the user has set a budget for the device.
    has_budget: bool,
}

impl<'a> Dataset<'a> {
    /// Fails on all ranks if one's budgets are too small for the work on `k` centroids. It is a collective.
    pub(crate) async fn lay_out(rows: Rows<'_>, k: usize, resources: &Resources) -> Result<Layout> {
        let layout = Self::own_layout(rows, k, resources);
        rows.ranks.agree(layout.as_ref().map(drop).map_err(Clone::clone)).await?;
        layout
    }

    /// The same for this rank alone.
    pub(crate) fn own_layout(rows: Rows<'_>, k: usize, resources: &Resources) -> Result<Layout> {
        let ranks = rows.ranks;
        let device = ranks.device();
        let needs = Needs {
            form: rows.form,
            rows: rows.points.rows(),
            is_in_place: rows.points.in_place().is_some(),
            k,
            device: &device.info().capabilities,
            is_gpu: device.info().kind == DeviceKind::Gpu,
            budget: resources.device_bytes.unwrap_or(ranks.usual_budget),
        };
        Layout::new(needs, resources)
    }

    /// It leaves room for the work on `k` centroids. It is a collective.
    pub(crate) async fn new(rows: Rows<'a>, k: usize, resources: &Resources) -> Result<Self> {
        let ranks = rows.ranks;
        let form = rows.form;
        let device = ranks.device();
        let layout = Self::lay_out(rows, k, resources).await?;
        let frame = rows.frame().await?;
        if resources.device_bytes.is_some() {
            // What an earlier stage has left in the pool would count against the budget.
            device.trim();
        }

        let centre = Arc::new(ranks.queue.upload_new(frame.centre)?);
        let depth = if resources.prefetches { DEPTH } else { 1 };
        let options = Prefetch::new(layout.batch_rows).depth(depth).staging_bytes(layout.staging_bytes);
        let preparer = Preparer::new(device, form).await?;
        let sketcher = if layout.assignment.uses_tensor_cores() {
            Some(Sketcher::new(device, form, false, (centre.clone(), frame.scale)).await?)
        } else {
            None
        };
        Ok(Self {
            rows,
            centre,
            scale: frame.scale,
            typical: frame.typical,
            spread: None,
            kept: Vec::new(),
            prefetcher: Prefetcher::new(device, rows.points, options)?,
            depth,
            requested: VecDeque::new(),
            cursor: (0, 0),
            pass: Pass { is_whole: true, needs_sketches: false },
            has_looked_ahead: false,
            lent: None,
            extras: preparer.alloc(device, layout.batch_rows)?,
            preparer,
            sketcher,
            sketch: None,
            inspector: Some(Inspector::new(rows, layout.batch_rows).await?),
            has_budget: resources.device_bytes.is_some(),
            layout,
        })
    }

    /// Starts a pass, whose batches [`next`](Self::next) gives. The first must be whole.
    pub(crate) fn begin(&mut self, pass: Pass) -> Result<()> {
        let first = if pass.is_whole { 0 } else { self.layout.sketched };
        let expected =
            (first..self.layout.batches()).filter(|&batch| self.must_load(batch)).take(self.requested.len());
        if !expected.eq(self.requested.iter().copied()) {
            self.requested.clear();
            self.prefetcher.cancel()?;
        }
        self.has_looked_ahead = false;
        self.pass = pass;
        self.cursor = (first, self.requested.back().map_or(first, |last| last + 1));
        self.request_ahead()
    }

    fn must_load(&self, batch: u64) -> bool {
        let is_kept = self.layout.tier(batch) == Tier::Resident
            && self.layout.kept_before(batch) < self.kept.len() as u64;
        !is_kept && !self.layout.is_in_place
    }

    /// Keeps the prefetcher one request ahead of its slots, which takes no memory however many batches there are.
    fn request_ahead(&mut self) -> Result<()> {
        while self.requested.len() <= self.depth && self.cursor.1 < self.layout.batches() {
            if self.must_load(self.cursor.1) {
                self.prefetcher.request(self.layout.rows_of(self.cursor.1))?;
                self.requested.push_back(self.cursor.1);
            }
            self.cursor.1 += 1;
        }
        Ok(())
    }

    /// Starts on the next pass's first streamed batches, once this pass has no more to request.
    pub(crate) fn look_ahead(&mut self) -> Result<()> {
        let batches = self.layout.batches();
        let prefetches = self.depth > 1 && !self.layout.is_in_place;
        if prefetches && self.cursor.1 == batches && !std::mem::replace(&mut self.has_looked_ahead, true) {
            for batch in
                (0..batches).filter(|&batch| self.layout.tier(batch) == Tier::Streamed).take(self.depth)
            {
                self.prefetcher.request(self.layout.rows_of(batch))?;
                self.requested.push_back(batch);
            }
        }
        Ok(())
    }

    /// The pass's next batch, with its number. At the end of the first pass it is a collective, and fails if any row was bad.
    pub(crate) async fn next(&mut self) -> Result<Option<(u64, Block<'_>)>> {
        self.lent = None;
        self.prefetcher.start_uploads();
        let batch = self.cursor.0;
        let queue = &self.rows.ranks.queue;
        let points = self.rows.points;
        if batch == self.layout.batches() {
            if let Some(inspector) = self.inspector.take() {
                self.spread = Some(inspector.finish(self.rows).await?);
            }
            return Ok(None);
        }
        let range = self.layout.rows_of(batch);
        let tier = self.layout.tier(batch);
        let place = self.layout.kept_before(batch) as usize;
        let rows = (range.end - range.start) as usize;
        let is_new = tier != Tier::Streamed && place == self.kept.len();
        let weight = |row: usize| points.weight(range.start + row as u64);

        if self.must_load(batch) {
            self.requested.pop_front();
            self.request_ahead()?;
            self.lent = self.prefetcher.try_next().await?;
        }
        self.cursor.0 += 1;
        self.kept.extend(is_new.then(Kept::default));
        if tier == Tier::Resident && is_new {
            self.kept[place].values = self.lent.take().map(Batch::keep);
            self.kept[place].extras = Some(self.preparer.alloc(queue.device(), rows)?);
        }

        let (kept_values, kept_extras, kept_sketch) = match self.kept.get_mut(place) {
            Some(Kept { values, extras, sketch }) if tier != Tier::Streamed => {
                (values.as_ref(), extras.as_mut(), Some(sketch))
            }
            _ => (None, None, None),
        };
        let values = match &self.lent {
            Some(lent) => lent.values(),
            None => values_on_device(points, kept_values, &range)?,
        };
        let needs_extras = is_new || kept_extras.is_none();
        let extras = kept_extras.unwrap_or(&mut self.extras);
        if needs_extras {
            self.preparer.fill(queue, values, weight, extras)?;
        }
        let mut block = Block::new(&self.rows.form, values, extras);
        if let Some(inspector) = &mut self.inspector {
            inspector.inspect(self.rows, block, range.start, &self.centre)?;
        }
        if let Some(sketcher) = &self.sketcher {
            block.sketch = match kept_sketch.filter(|_| tier == Tier::Sketched || self.layout.keeps_sketches)
            {
                Some(Some(sketch)) => Some(sketch),
                Some(sketch) => Some(sketcher.run(queue, block, sketch, rows)?),
                None if self.pass.needs_sketches => {
                    Some(sketcher.run(queue, block, &mut self.sketch, self.layout.batch_rows)?)
                }
                None => None,
            };
        }
        Ok(Some((batch, block)))
    }

    /// A resident batch, without its copy, after the first pass.
    pub(crate) fn resident_block(&self, batch: u64) -> Result<Block<'_>> {
        let kept = &self.kept[self.layout.kept_before(batch) as usize];
        let values = values_on_device(self.rows.points, kept.values.as_ref(), &self.layout.rows_of(batch))?;
        Ok(Block::new(&self.rows.form, values, kept.extras.as_ref().expect("the first pass made them")))
    }

    /// The copy of a batch of which only that stays.
    pub(crate) fn sketch_of(&self, batch: u64) -> &Sketch {
        self.kept[batch as usize].sketch.as_ref().expect("the first pass made it")
    }

    /// Starts to fetch scattered rows, between passes. [`next_gathered`](Self::next_gathered) gives them.
    pub(crate) fn gather(&mut self, rows: Arc<[u64]>) -> Result<()> {
        self.lent = None;
        self.prefetcher.request_list(rows)
    }

    pub(crate) async fn next_gathered(&mut self, rows: &[u64], needs_sketch: bool) -> Result<Block<'_>> {
        self.lent = None;
        let queue = &self.rows.ranks.queue;
        let points = self.rows.points;
        let values = self.lent.insert(self.prefetcher.try_next().await?.expect("it was requested")).values();
        self.preparer.fill(queue, values, |row| points.weight(rows[row]), &mut self.extras)?;
        let mut block = Block::new(&self.rows.form, values, &self.extras);
        if let Some(sketcher) = self.sketcher.as_ref().filter(|_| needs_sketch) {
            block.sketch = Some(sketcher.run(queue, block, &mut self.sketch, self.layout.batch_rows)?);
        }
        Ok(block)
    }

    /// Gives back the memory of dropped buffers, if it would count against a budget.
    pub(crate) async fn trim(&self) -> Result<()> {
        if self.has_budget {
            self.rows.ranks.queue.event()?.await?;
            self.rows.ranks.device().trim();
        }
        Ok(())
    }

    /// Waits for what it has started, so that its memory is free when it has gone.
    pub(crate) async fn close(mut self) -> Result<()> {
        // A batch that nobody needs may fail without harm.
        let _ = self.prefetcher.cancel()?.await;
        self.rows.ranks.queue.event()?.await
    }
}

/// The values of a batch that needs no upload: those that were kept, or else the points' own.
fn values_on_device<'a>(
    points: &'a Points,
    kept: Option<&'a Buffer<u8>>,
    rows: &Range<u64>,
) -> Result<View<'a, u8>> {
    let [start, end] = [rows.start, rows.end].map(|row| row as usize * points.row_bytes());
    match kept {
        Some(kept) => kept.slice(..end - start),
        None => points.in_place().expect("a batch is loaded, kept or in place").slice(start..end),
    }
}
