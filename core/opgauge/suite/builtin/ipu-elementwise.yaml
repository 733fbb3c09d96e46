# The 32 elementwise cases of Paddle's IPU tests, each in float32 and float16, under their own pass rules.
tolerance: paddle-ipu
grids:
  - &same
    ops: [multiply, add, subtract, divide, minimum, maximum, pow]
    dtypes: [float32, float16]
    values: uniform(0,1)
    shapes: [[2, 3, 4, 5], [2, 3, 4, 5]]
  - &middle {<<: *same, shapes: [[2, 3, 4, 5], [3, 4]], options: {legacy_axis: 1}}
  - &last {<<: *same, shapes: [[2, 3, 4, 5], [5]], options: {legacy_axis: -1}}
  - &first {<<: *same, shapes: [[2, 3, 4, 5], [2]], options: {legacy_axis: 0}}

  - {<<: *same, ops: remainder, dtypes: float32, tolerance: &single {rtol: 1.0e-5, atol: 1.0e-7}}
  - {<<: *middle, ops: remainder, dtypes: float32, tolerance: *single}
  - {<<: *last, ops: remainder, dtypes: float32, tolerance: *single}
  - {<<: *first, ops: remainder, dtypes: float32, tolerance: *single}
  - {<<: *same, ops: remainder, dtypes: float16, tolerance: &half {rtol: 1.0e-3, atol: 1.0e-2}}
  - {<<: *middle, ops: remainder, dtypes: float16, tolerance: *half}
  - {<<: *last, ops: remainder, dtypes: float16, tolerance: *half}
  - {<<: *first, ops: remainder, dtypes: float16, tolerance: *half}
