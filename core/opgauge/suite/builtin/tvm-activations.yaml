# The relu, leaky_relu and prelu cases of TVM's operator inventory, under its own pass rule.
tolerance: {rtol: 1.0e-5, atol: 1.0e-7}
grids:
  - &relu {ops: relu, values: "uniform(-1,1)", shapes: [[10, 128]], options: {out_fill: 0}}
  - {<<: *relu, dtypes: float16, shapes: [[128, 64]]}
  - {<<: *relu, ops: leaky_relu, values: "uniform(0,1)", shapes: [[100]], keywords: {alpha: 0.1}}
  - {<<: *relu, ops: prelu, shapes: [[[1, 3, 2, 2], [3]], [[1, 3], [3]]], keywords: {axis: 1}}
  - {<<: *relu, ops: prelu, shapes: [[1, 3, 2, 2], [2]], keywords: {axis: 2}}
  - {<<: *relu, shapes: [[102400, 512]], unsupported: "the original is switched off, for its memory"}
