// The generated part of a fused kernel comes before this, and defines:
//
//   Value, Values        An element of the result, and WIDTH of them as `lanes`
//   PARAMETERS, OPEN(in) The expression's arrays, numbers and lengths, and the statement that gathers them
//   one(in, at)          The expression at a flat position
//   several(in, at)      The same at WIDTH positions, from a multiple of WIDTH
//   NEUTRAL, combine     For a fold

// As in launch.rs. A fold sees the elements as [outer][len][inner], and gives [outer][splits][inner].
typedef struct {
    u32 outer, len, inner, splits, team, continues;
} Sizes;

#define LANES _Pragma("unroll") for (u32 lane = 0; lane < WIDTH; lane++)
