# The 62 add_relu cases of Ascend's PyTorch plugin, under its own pass rule.
tolerance: ascend
grids:
  - &row
    ops: add_relu
    values: uniform(0,100)
    dtypes: float32
    shapes: [[64], [64]]
    options: {format: [0, 3]}
  - {<<: *row, dtypes: [float16, float32], keywords: {alpha: 3}}
  - <<: *row
    dtypes: [float16, float32]
    shapes: [[[5, 256], [5, 256]], [[32, 3, 3], [32, 3, 3]], [[64, 112, 7, 7], [64, 112, 7, 7]]]
    keywords: [{}, {alpha: 3}]
    options: {format: [0, 3, 29]}

  - {<<: *row, forms: out, options: {format: [0, 3], out_fill: 50}}
  - {<<: *row, forms: out, dtypes: float16, shapes: [[5, 256], [5, 256]], options: {format: [0, 3, 29], out_fill: 50}}

  # The original compares what is returned, and never reads the operand again.
  - &in_place
    <<: *row
    forms: inplace
    shapes: [[5, 256], [5, 256]]
    options: {format: [0, 3, 29], reads_result: true}
  - <<: *in_place
    dtypes: [float16, float32]
    shapes: [[[32, 3, 3], [32, 3, 3]], [[64, 112, 7, 7], [64, 112, 7, 7]]]
