# ipu-elementwise, with negative operands, zeros, ties, NaN and a first input that is broadcast.
include: ipu-elementwise
ops: &ops [multiply, add, subtract, divide, minimum, maximum, pow, remainder]
dtypes: [float32, float16]
grids:
  - ops: *ops
    dtypes: [float32, float16]
    values: [normal, ties, special]
    shapes: [[[2, 3, 4, 5], [3, 4]], [[3, 4], [2, 3, 4, 5]]]
    options: {legacy_axis: 1}
    draws: 3
