# ascend-add-relu, with sums below zero, special values, broadcasts and every alpha in every call form.
include: ascend-add-relu
ops: add_relu
dtypes: [float32, float16]
grids:
  - &row
    ops: add_relu
    dtypes: [float16, float32]
    values: uniform(-100,100)
    shapes: [[[64], [64]], [[5, 256], [5, 256]]]
    keywords: [{}, {alpha: 3}, {alpha: 0}, {alpha: 0.5}, {alpha: -2}]
    forms: [plain, out, inplace]
  - <<: *row
    shapes: [[32, 3, 3], [32, 3, 3]]
    keywords: [{}, {alpha: -2}]
    options: {format: [3, 29, [0, 29], [3, 0]]}
  - {<<: *row, shapes: [[5, 256], []], layouts: [contiguous, scalar], forms: plain}
