framework: torch
dtypes: [float32]
kernels:
  softmax: tinykernels.kernels:softmax
  layer_norm: tinykernels.kernels:layer_norm
  leaky_relu: tinykernels.kernels:leaky_relu
  swiglu:
    call: tinykernels.kernels:swiglu
    baseline: tinykernels.plain:swiglu
    shapes: [[[64, 67], [64, 67]]]
latency:
  shapes: [[512, 256]]
  threshold: 0.1
