//! How a launch passes its grid and its arguments to a shader.
//!
//! Binding 0 is a uniform block of words: two zeros, the grid, and then each value and the byte offset of each view. Buffers are bound
//! whole, so a view needs no alignment, and one bind group serves every launch on the same allocations.

use std::fmt::Write;

/// Two zeros that the shader's compiler cannot know.
pub(crate) const HIDDEN_ZEROS: [&str; 2] = ["parameters[0].x", "parameters[0].y"];
pub(crate) const FIRST_PARAMETER_WORD: usize = 8;
/// Binding 1 is for [`llvmpipe`](crate::llvmpipe).
pub(crate) const FIRST_BUFFER_BINDING: u32 = 2;

/// The first statements of an entry point, which undo what [`Dispatch`] does to a grid.
pub(crate) const FIND_GROUP: &str = "    let group_count = parameters[1].xyz;
    let fold = parameters[0].w;
    let group_id = vec3(parameters[0].z + dispatched.x + dispatched.y * fold, select(0u, dispatched.y, fold == 0u), dispatched.z);
    if group_id.x >= group_count.x { return; }
";

pub(crate) fn parameter_word(word: usize) -> String {
    format!("parameters[{}].{}", word / 4, ["x", "y", "z", "w"][word % 4])
}

/// One parameter.
pub(crate) enum Slot {
    /// With the name of its array, and the type of that one's elements.
    Buffer {
        name: String,
        element: String,
        is_written: bool,
        /// Vulkan shows a write to the rest of its group after a barrier only if this is set.
        is_coherent: bool,
    },
    Value {
        bytes: usize,
    },
}

impl Slot {
    pub(crate) fn words(&self) -> usize {
        match self {
            Self::Buffer { .. } => 1,
            Self::Value { bytes } => bytes.div_ceil(4),
        }
    }
}

/// What a pipeline fixes, and only a launch knows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Variant {
    pub(crate) group_size: [u32; 3],
    /// An input shares an allocation with an output. wgpu then needs both bound for writing.
    pub(crate) is_aliased: bool,
}

pub(crate) struct Interface(pub(crate) Vec<Slot>);

impl Interface {
    /// The size of the uniform block.
    pub(crate) fn parameter_bytes(&self) -> usize {
        4 * (FIRST_PARAMETER_WORD + self.0.iter().map(Slot::words).sum::<usize>()).next_multiple_of(4)
    }

    /// For each buffer, whether it is written.
    pub(crate) fn writes(&self) -> impl Iterator<Item = bool> {
        self.0.iter().filter_map(|slot| {
            if let Slot::Buffer { is_written, .. } = slot { Some(*is_written) } else { None }
        })
    }

    pub(crate) fn declarations(&self, variant: Variant) -> String {
        let mut text = format!(
            "@group(0) @binding(0) var<uniform> parameters: array<vec4<u32>, {}>;\n",
            self.parameter_bytes() / 16
        );
        let mut binding = FIRST_BUFFER_BINDING;
        for slot in &self.0 {
            if let Slot::Buffer { name, element, is_written, is_coherent } = slot {
                if *is_coherent {
                    text += "@coherent ";
                }
                let access = if *is_written || variant.is_aliased { "read_write" } else { "read" };
                _ = writeln!(
                    text,
                    "@group(0) @binding({binding}) var<storage, {access}> {name}: array<{element}>;"
                );
                binding += 1;
            }
        }
        text
    }
}

/// A part of a grid that is within the device's limit along each axis.
#[derive(Debug, PartialEq)]
pub(crate) struct Dispatch {
    pub(crate) groups: [u32; 3],
    /// Where it starts on the grid's first axis.
    first: u32,
    /// If not 0, its second axis continues its first, in steps of this many groups.
    fold: u32,
}

impl Dispatch {
    /// A grid with no second axis is folded into one dispatch, and any other long one is cut into several.
    pub(crate) fn cover(groups: [u32; 3], limit: u32) -> impl Iterator<Item = Self> {
        let [len, second, third] = groups;
        let is_folded = len > limit && second == 1;
        (0..len).step_by(if is_folded { len } else { limit } as usize).map(move |first| {
            if !is_folded {
                return Self { groups: [(len - first).min(limit), second, third], first, fold: 0 };
            }
            let rows = len.div_ceil(limit);
            let fold = len.div_ceil(rows);
            Self { groups: [fold, rows, third], first, fold }
        })
    }

    /// The words before the parameters, for a part of this grid.
    pub(crate) fn header(&self, [x, y, z]: [u32; 3]) -> [u32; FIRST_PARAMETER_WORD] {
        [0, 0, self.first, self.fold, x, y, z, 0]
    }
}
