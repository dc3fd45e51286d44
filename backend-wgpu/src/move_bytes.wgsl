    // Copies rows of bytes at any offsets, or clears them. A work-item writes one word, or its bytes that are within a row.
    let from_start = parameters[2].x;
    let to_start = parameters[2].y;
    let rows = parameters[2].z;
    let len = parameters[2].w;
    let from_stride = parameters[3].x;
    let to_stride = parameters[3].y;
    let words_a_row = parameters[3].z;
    let copies = parameters[3].w != 0u;

    let item = group_id.x * GROUP_SIZE.x + local_id.x;
    let row = item / words_a_row;
    if row < rows {
        let start = to_start + row * to_stride;
        let word = start / 4u + item % words_a_row;
        var mask = 0u;
        var bits = 0u;
        for (var nth = 0u; nth < 4u; nth++) {
            // A byte before the row wraps around to a large place.
            let place = 4u * word + nth - start;
            if place < len {
                mask |= 255u << (8u * nth);
                if copies {
                    let at = from_start + row * from_stride + place;
                    bits |= ((source[at / 4u] >> (8u * (at % 4u))) & 255u) << (8u * nth);
                }
            }
        }
        if mask == 0xffffffffu {
            atomicStore(&destination[word], bits);
        } else if mask != 0u {
            atomicAnd(&destination[word], ~mask);
            atomicOr(&destination[word], bits);
        }
    }
