framework: jax
dtypes: [float32, float16, bfloat16]
flushes_subnormals: true # XLA does on a CPU
gradients: false # the kernel has no backward pass
kernels:
  rms_norm: kernels:rms_norm
