// The kernels that do the communication of a joint recording. `kernels.rs` has the same structs.

// A table is indexed where it lies among the parameters, and not copied for each thread.
#if __CUDA_ARCH__ >= 700
#define IN_PLACE const __grid_constant__
#else
#define IN_PLACE const
#endif

#ifdef COPIES
struct Copy {
    const u8* from;
    u8* to;
    // The rows of `from` that make up the message, or null if it is consecutive.
    const u32* rows;
    u64 bytes;
    u32 row_bytes;
    // The widest word to which all of the above are aligned.
    u32 word_bytes;
};

struct Copies {
    Copy all[COPIES];
};

template <typename Word> FUNCTION void copy_words(const Copy& copy) {
    const Word* const from = (const Word*)copy.from;
    const u32 row_words = copy.row_bytes / sizeof(Word);
    for (u64 at = GLOBAL_ID; at < copy.bytes / sizeof(Word); at += (u64)gridDim.x * blockDim.x) {
        u64 source = at;
        if (copy.rows) source = row_words == 1 ? copy.rows[at] : (u64)copy.rows[at / row_words] * row_words + at % row_words;
        ((Word*)copy.to)[at] = from[source];
    }
}

// Each row of blocks does one copy.
KERNEL void copy_messages(IN_PLACE Copies copies) {
    const Copy& copy = copies.all[blockIdx.y];
    if (copy.word_bytes == 16) copy_words<uint4>(copy);
    else if (copy.word_bytes == 8) copy_words<u64>(copy);
    else if (copy.word_bytes == 4) copy_words<u32>(copy);
    else copy_words<u8>(copy);
}
#else
struct Operands {
    const number_t* inputs[MAX_RANKS];
    number_t* outputs[MAX_RANKS];
    u64 len;
    u16 input_count, output_count;
    u32 op;
};

// In order of rank. Of equal values the earlier stays, and a NaN always does. Integers are combined as `wrapping_t`, which has no sign.
KERNEL void allreduce_ranks(IN_PLACE Operands operands) {
    for (u64 at = GLOBAL_ID; at < operands.len; at += (u64)gridDim.x * blockDim.x) {
        number_t total = operands.inputs[0][at];
        wrapping_t sum = (wide_t)total;
#pragma unroll 8
        for (u32 rank = 1; rank < operands.input_count; rank++) {
            const number_t term = operands.inputs[rank][at];
            sum += (wrapping_t)(wide_t)term;
            if (operands.op == OP_PRODUCT) total = (number_t)((wrapping_t)total * (wrapping_t)term);
            if (operands.op == OP_MIN && (term < total || term != term)) total = term;
            if (operands.op == OP_MAX && (term > total || term != term)) total = term;
        }
        if (operands.op == OP_SUM) total = (number_t)sum;
        if (operands.op == OP_AVERAGE) total = (number_t)((wide_t)sum / (wide_t)operands.input_count);
        for (u32 rank = 0; rank < operands.output_count; rank++) operands.outputs[rank][at] = total;
    }
}
#endif
