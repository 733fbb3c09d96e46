# The 70 subtract configurations of Paddle's operator tests, under its own pass rules.
tolerance: paddle
grids:
  # The output, and the gradients of its mean: for both inputs, and for each with the other frozen.
  - &checks
    ops: subtract
    dtypes: [float64, float16]
    values: uniform(0.1,1)
    shapes: [[[2, 3, 4, 5], [2, 3, 4, 5]], [[], []], [[2, 3, 4, 5], []], [[], [2, 3, 4, 5]]]
    gradients: [[], [0, 1], [1], [0]]
    options: {upstream: mean}
  - &broadcasts
    <<: *checks
    values: uniform(0,1)
    shapes: [[[2, 3, 100], [1, 1, 100]], [[10, 3, 1, 4], [10, 1, 12, 1]]]
  - &lower_x {<<: *broadcasts, shapes: [[10, 12], [2, 3, 10, 12]], options: {upstream: mean, legacy_axis: 2}}
  # In bfloat16 these have a wider limit for their gradients.
  - {<<: *checks, dtypes: bfloat16, gradients: [[]]}
  - {<<: *broadcasts, dtypes: bfloat16, gradients: [[]]}
  - {<<: *lower_x, dtypes: bfloat16, gradients: [[]]}
  - {<<: *checks, dtypes: bfloat16, gradients: &all [[0, 1], [1], [0]], tolerance: &wider {rtol: 0.1, atol: 0.01}}
  - {<<: *broadcasts, dtypes: bfloat16, gradients: *all, tolerance: *wider}
  - {<<: *lower_x, dtypes: bfloat16, gradients: *all, tolerance: *wider}

  - {<<: *checks, dtypes: bfloat16, shapes: [[13, 17], [13, 17]], gradients: [[], [0, 1], [1]]}
  - {<<: *broadcasts, dtypes: float64, shapes: [[[10, 3, 4], [1]], [[100], [100]]]}
  - &three
    <<: *broadcasts
    dtypes: [float64, float16, bfloat16]
    shapes: [[[2, 3, 100], [100]], [[2, 5, 3, 12], [2, 5, 1, 12]]]
  - {<<: *three, shapes: [[100, 3, 2], [100]], options: {upstream: mean, legacy_axis: 0}}
  - <<: *three
    shapes: [[[2, 100, 3], [100]], [[2, 10, 12, 3], [10, 12]]]
    options: {upstream: mean, legacy_axis: 1}
  - <<: *checks
    dtypes: complex128
    values: ["uniform(0,1)", "real-uniform(0,1)"]
    shapes: [[2, 3, 4, 5], [2, 3, 4, 5]]
    options: {upstream: mean, legacy_axis: -1}

  # Empty tensors. The original declares the last three and never feeds them; here they run.
  - &empty
    <<: *checks
    dtypes: float64
    shapes: [[[2, 0, 4, 5], [2, 0, 4, 5]], [[2, 1, 4, 5], [2, 0, 4, 5]], [[2, 1, 0, 5], [2, 1, 1, 5]]]
    gradients: [[], [1], [0]]
  - {<<: *empty, shapes: [[[3], [0, 3]], [[1, 3, 4], [0, 3, 4]], [[1, 0, 2], [3, 0, 1]]], gradients: [[]]}

  # A second input that is not contiguous.
  - &strided
    <<: *checks
    dtypes: float64
    shapes: [[[13, 17], [13, 17]], [[], [13, 17]], [[20, 2, 13, 17], [20, 2, 13, 17]], [[20, 2, 13, 17], [20, 2, 13, 1]]]
    layouts: [contiguous, transposed]
  - {<<: *strided, shapes: [[20, 2, 13, 17], [20, 2, 13, 17]], layouts: [contiguous, swap1-2]}
  - {<<: *strided, shapes: [[1, 2, 13, 17], [20, 2, 13, 1]], layouts: [contiguous, swap0-1]}
  - {<<: *strided, shapes: [[23, 10, 1, 17], [23, 1, 13, 1]], layouts: [contiguous, margin0-1-0-19], gradients: [[]]}
  - {<<: *strided, dtypes: float32, values: "uniform(0,1)", shapes: [[1, 0, 2], [3, 0, 1]], layouts: [contiguous, swap0-2]}

  # The public API. In place, the original reads only what is returned.
  - &vectors {ops: subtract, dtypes: [float32, float64], inputs: [[2, 3, 4], [1, 5, 2]], tolerance: {ulp: 0}}
  - {<<: *vectors, forms: inplace, options: {reads_result: true}}
  - &api
    ops: subtract
    values: uniform(0,1)
    shapes: [[[1, 3, 4], [0, 3, 4]], [[3], [0, 3]], [[2, 0], [1, 0]], [[1, 0, 2], [3, 0, 1]]]
  - &in_place
    <<: *api
    dtypes: float64
    forms: inplace
    shapes: [[[2, 3, 4], [3, 4]], [[1, 2, 3, 1], [3, 1]], [[2, 3, 1, 5], [1, 3, 1, 5]]]
    options: {reads_result: true}
    tolerance: {ulp: 0.5}
  - {<<: *in_place, shapes: [[[3, 4], [2, 3, 4]], [[2, 1, 4], [2, 3, 4]], [[5, 2, 1, 4], [2, 3, 4]]], raises: true}
  - &operator {<<: *api, forms: operator, shapes: [[2, 3, 4], [2, 3, 4]], tolerance: {rtol: 1.0e-7, atol: 1.0e-7}}
  - {<<: *operator, shapes: [[2, 3, 4], []], layouts: [contiguous, scalar], options: {scalar: 1}}
  - {<<: *operator, shapes: [[[], [2, 3, 4]]], layouts: [scalar, contiguous], options: {scalar: 1}}
  - {<<: *operator, options: {host_operand: [0, 1]}}
  - <<: *api
    shapes: [[2, 3], [2, 3]]
    forms: [plain, inplace]
    options: {check: name}
    unsupported: the original checks the name of a node in Paddle's graph, and computes nothing
  - <<: *api
    shapes: [[1, 3, 32, 32], [1, 3, 32, 32]]
    options: {check: warning, legacy_axis: 1}
    unsupported: the original checks a warning while Paddle builds its graph, and computes nothing
