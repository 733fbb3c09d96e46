# ascend-prod, with factors of either sign that do not vanish, zeros, overflow, negative dims and empty reductions.
include: ascend-prod
ops: prod
dtypes: [float32, float16]
grids:
  - &row
    ops: prod
    dtypes: [float16, float32]
    shapes: [[18, 64, 32]]
    keywords: [{axis: 0}, {axis: -1}, {axis: -2, keepdims: true}]
    forms: [plain, out]
    options: {format: [0, 3, 29]}
  - {<<: *row, values: [ties, sparse], keywords: {axis: 0}, shapes: [[5, 512]]}
  - {<<: *row, shapes: [[0, 3]], keywords: [{}, {axis: 0}, {axis: 1}], options: {}}
  # Every order of these two factors overflows.
  - {ops: prod, inputs: [[1.0e+30, -1.0e+30]]}
  - {ops: prod, dtypes: float16, inputs: [[1000, -1000]]}
