framework: torch
dtypes: [float32]
gradients: false
kernels:
  matmul: {call: "kernels:matmul", baseline: "plain:matmul", shapes: [[[128, 128], [128, 128]]]}
  softmax: {call: "kernels:softmax", baseline: "plain:softmax", shapes: [[[8, 1024]]]}
  layer_norm: {call: "kernels:layer_norm", baseline: "plain:layer_norm", shapes: [[[16, 512], [512]]]}
  column_sums: {call: "kernels:column_sums", baseline: "plain:column_sums", shapes: [[[256, 64]]]}
  cumsum: {call: "kernels:cumsum", baseline: "plain:cumsum", shapes: [[[8, 512]]]}
  transpose: {call: "kernels:transpose", baseline: "plain:transpose", shapes: [[[128, 128]]]}
  causal_conv: {call: "kernels:causal_conv", baseline: "plain:causal_conv", shapes: [[[16, 256], [16, 4]]]}
  attention: {call: "kernels:attention", baseline: "plain:attention", shapes: [[[64, 64], [64, 64], [64, 64]]]}
