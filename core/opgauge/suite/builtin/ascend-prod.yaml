# The prod cases of Ascend's PyTorch plugin, under its own pass rule. Each dim that it draws at random is listed.
tolerance: ascend
grids:
  # All elements, without and with a float32 result.
  - &all
    ops: prod
    values: uniform(0,1)
    dtypes: [float16, float32]
    shapes: [[18, 64, 32]]
    keywords: [{}, {dtype: float32}]
    options: {format: [0, 3, 29]}
  - {<<: *all, shapes: [[18]], options: {format: [0, 3]}}
  - {<<: *all, dtypes: float16, shapes: [[18, 256]]}
  - {<<: *all, dtypes: float32, shapes: [[[18, 25]], [[18, 64, 32, 128]]]}
  - {<<: *all, dtypes: float16, shapes: [[18, 64, 32, 128]], options: {format: 0}}

  # Along one dim.
  - &rank1
    <<: *all
    shapes: [[18]]
    keywords: [{axis: 0}, {axis: 0, keepdims: true}]
    options: {format: [0, 3, 4]}
  - &rank2 {<<: *rank1, dtypes: float32, shapes: [[18, 64]], options: {format: [0, 3, 29]}}
  - &rank2_half {<<: *rank2, dtypes: float16, shapes: [[18, 256]]}
  - &rank3
    <<: *all
    keywords: [{axis: 0}, {axis: 0, keepdims: true}, {axis: 1}, {axis: 1, keepdims: true},
               {axis: 2}, {axis: 2, keepdims: true}]
  - &rank4
    <<: *all
    shapes: [[18, 64, 32, 128]]
    keywords: [{axis: 0}, {axis: 0, keepdims: true}, {axis: 1}, {axis: 1, keepdims: true},
               {axis: 2}, {axis: 2, keepdims: true}, {axis: 3}, {axis: 3, keepdims: true}]

  # With out=. The original compares what is returned, not the buffer.
  - {<<: *rank1, forms: out, options: {format: [0, 3, 4], reads_result: true}}
  - {<<: *rank2, forms: out, options: &returned {format: [0, 3, 29], reads_result: true}}
  - {<<: *rank2_half, forms: out, options: *returned}
  - {<<: *rank3, forms: out, options: *returned}
  - {<<: *rank4, forms: out, options: *returned, dtypes: float32}
  - <<: *rank4
    forms: out
    options: *returned
    dtypes: float16
    keywords: [{axis: 0, keepdims: true}, {axis: 1, keepdims: true},
               {axis: 2, keepdims: true}, {axis: 3, keepdims: true}]

  # Named tensors.
  - {<<: *rank1, dtypes: float32, options: {format: [0, 3, 4], named: true}}
  - <<: *rank2
    keywords: [{axis: 0}, {axis: 0, keepdims: true}, {axis: 1}, {axis: 1, keepdims: true}]
    options: &named {format: [0, 3, 29], named: true}
  - {<<: *rank3, dtypes: float32, options: *named}
  - {<<: *rank4, dtypes: float32, options: *named}
  - {<<: *rank1, dtypes: float32, forms: out, options: {format: [0, 3, 4], named: true, reads_result: true}}
  - {<<: *rank2, forms: out, options: &named_returned {format: [0, 3, 29], named: true, reads_result: true}}
  - {<<: *rank3, dtypes: float32, forms: out, options: *named_returned}
  - {<<: *rank4, dtypes: float32, forms: out, options: *named_returned}

  # The two cases whose products stay above the absolute tolerance.
  - &accumulator
    ops: prod
    values: uniform(1,2)
    dtypes: float16
    shapes: [[15, 15, 15, 16]]
    keywords: {axis: 0, dtype: float16}
  - {<<: *accumulator, forms: out, options: {out_shape: [[1]]}}
