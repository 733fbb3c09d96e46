# On an NVIDIA GPU; or with none, for accuracy alone: TRITON_INTERPRET=1 opgauge run
framework: torch
device: cuda
dtypes: [float32, float16, bfloat16]
flushes_subnormals: true # tl.exp does
kernels:
  softmax: softmax:softmax
  rms_norm: rms_norm:rms_norm
  attention: attention:attention
