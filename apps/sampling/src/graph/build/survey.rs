//! The first pass over the edges, which checks their values and collects the ids of their nodes.

use wakeline_core::{Buffer, Error, Result, ensure};

use super::id_set::IdSet;
use super::pieces::Pieces;
use super::toolkit::Toolkit;
use crate::graph::Nodes;
use crate::graph::column::{Column, Field};

/// What the first pass has found on this rank.
pub(super) struct Survey {
    /// By node type. `None` if its nodes are counted.
    pub(super) node_ids: Vec<Option<IdSet>>,
    /// By edge type. `None` if its edges were given no ids.
    pub(super) greatest_edge_ids: Vec<Option<u64>>,
}

/// A collective, which fails on all ranks if one has a bad value.
pub(super) async fn survey(tools: &mut Toolkit, nodes: &[Nodes], inputs: &mut [Pieces]) -> Result<Survey> {
    let comm = tools.worker.comm.clone();
    let found = survey_own(tools, nodes, inputs).await;
    for pieces in inputs {
        pieces.agree_on_file(&comm).await?;
    }
    match found {
        Err(Error::InvalidArgument(_)) => comm.agree_on_arguments(found).await,
        _ => comm.agree(found).await,
    }
}

async fn survey_own(tools: &mut Toolkit, nodes: &[Nodes], inputs: &mut [Pieces]) -> Result<Survey> {
    let mut found = Survey { node_ids: Vec::new(), greatest_edge_ids: Vec::new() };
    for (node_type, nodes) in nodes.iter().enumerate() {
        let Nodes::Listed(listed) = nodes else {
            found.node_ids.push(None);
            continue;
        };
        let ends_of = |pieces: &Pieces| {
            pieces.edges.len() * pieces.edges.types.iter().filter(|&&end| end == node_type).count()
        };
        let mut met = IdSet::new(tools, listed.len() + inputs.iter().map(ends_of).sum::<usize>()).await?;
        for ids in listed.chunks(tools.piece_len) {
            let ids = tools.queue().upload_new(ids.to_vec())?;
            let greatest = tools.greatest(&ids).await?;
            ensure!(i64::try_from(greatest).is_ok(), "the node id {greatest} is not below 2⁶³");
            met.add(tools, &ids, greatest).await?;
        }
        found.node_ids.push(Some(met));
    }

    for (edge_type, pieces) in inputs.iter_mut().enumerate() {
        let edges = pieces.edges.clone();
        let mut greatest_id = 0;
        for piece in 0..pieces.count() {
            // Any time will do.
            for (field, column) in edges.columns().filter(|&(field, _)| field != Field::Times) {
                let words = pieces.get(field, piece)?;
                let greatest = tools.greatest(&words).await?;
                let values =
                    Values { edge_type, first: pieces.range(piece).start, column, words: &words, greatest };
                match field {
                    Field::Weights => values.check_weights(tools).await?,
                    Field::Ids => {
                        values.check_ids(tools, "id").await?;
                        greatest_id = greatest_id.max(greatest);
                    }
                    _ => {
                        let node_type = edges.types[usize::from(field == Field::Targets)];
                        let end = if field == Field::Targets { "target" } else { "source" };
                        values.check_ids(tools, end).await?;
                        if let Nodes::Count(count) = nodes[node_type] {
                            values.check_nodes(tools, end, node_type, count).await?;
                        }
                        if let Some(met) = &mut found.node_ids[node_type] {
                            met.add(tools, &words, greatest).await?;
                        }
                    }
                }
            }
        }
        found.greatest_edge_ids.push(edges.has(Field::Ids).then_some(greatest_id));
    }
    Ok(found)
}

/// One field of a piece. The host looks at its words only if the greatest is suspect.
struct Values<'a> {
    edge_type: usize,
    /// The piece's first edge.
    first: usize,
    column: &'a Column,
    words: &'a Buffer<u64>,
    greatest: u64,
}

impl Values<'_> {
    /// Batches have ids as `i64`. `what` is which of an edge's ids these are.
    async fn check_ids(&self, tools: &Toolkit, what: &str) -> Result<()> {
        let Some((edge, id)) = self.first_from(tools, 1 << 63).await? else { return Ok(()) };
        let fault = if id < 0 { "negative" } else { "not below 2⁶³" };
        Err(Error::InvalidArgument(format!(
            "edge {edge} of edge type {} has the {what} {id}, which is {fault}",
            self.edge_type
        )))
    }

    async fn check_nodes(&self, tools: &Toolkit, end: &str, node_type: usize, count: u64) -> Result<()> {
        let Some((edge, id)) = self.first_from(tools, count).await? else { return Ok(()) };
        Err(Error::InvalidArgument(format!(
            "edge {edge} of edge type {} has the {end} {id}, but node type {node_type} has only {count} nodes",
            self.edge_type
        )))
    }

    /// The first edge whose word is `limit` or more, with its id.
    async fn first_from(&self, tools: &Toolkit, limit: u64) -> Result<Option<(usize, i128)>> {
        if self.greatest < limit {
            return Ok(None);
        }
        let words = tools.queue().download(self.words)?.await?;
        Ok((self.first..)
            .zip(&words)
            .find(|&(_, &word)| word >= limit)
            .map(|(edge, &word)| (edge, self.column.id(word))))
    }

    /// Of the floats whose bits are not below infinity's, only −0 is a weight.
    async fn check_weights(&self, tools: &Toolkit) -> Result<()> {
        if self.greatest < f64::INFINITY.to_bits() {
            return Ok(());
        }
        for (edge, &bits) in (self.first..).zip(&tools.queue().download(self.words)?.await?) {
            let weight = f64::from_bits(bits);
            ensure!(
                (0.0..f64::INFINITY).contains(&weight),
                "edge {edge} of type {} has the weight {weight}, which is not a number from 0 up",
                self.edge_type
            );
        }
        Ok(())
    }
}
