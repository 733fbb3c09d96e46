# paddle-subtract, with float32, values of any sign and size, a random upstream gradient, strides and out=.
include: paddle-subtract
ops: subtract
dtypes: [float32, float64, float16, bfloat16, complex128]
grids:
  - &row
    ops: subtract
    dtypes: [float32, float64, float16, bfloat16]
    values: [normal, large]
    shapes: [[[2, 100, 3], [100]], [[2, 10, 12, 3], [10, 12]], [[10, 12], [2, 10, 12, 3]]]
    gradients: [[], [0, 1], [1], [0]]
    options: {legacy_axis: 1}
  - {<<: *row, shapes: [[100, 3, 2], [100]], options: {legacy_axis: 0}}
  - {<<: *row, dtypes: complex128, shapes: [[2, 3, 4, 5], [4, 5]], options: {}}
  # No axis puts these shapes together.
  - {ops: subtract, shapes: [[2, 100, 3], [100]], options: {legacy_axis: [0, 2]}, raises: true}
