# Needs an NVIDIA GPU, and a CUDA build of torch, which brings Triton with it.
framework: torch
device: cuda
dtypes: [float32, float16, bfloat16]
flushes_subnormals: true # tl.exp does
kernels:
  softmax: kernels:softmax
latency:
  shapes: [[4096, 1024], [4096, 8192]]
  cache: cold
