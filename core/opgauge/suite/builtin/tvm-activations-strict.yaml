# tvm-activations, with negative and special values, a poisoned output buffer, batches and every axis.
include: tvm-activations
ops: [relu, leaky_relu, prelu]
dtypes: [float32, float16]
