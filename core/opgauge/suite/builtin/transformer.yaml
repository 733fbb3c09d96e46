# What a transformer runs, in the dtypes that it is trained and served in.
dtypes: [float32, float16, bfloat16]
ops: [embedding, linear, matmul, attention, softmax, layer_norm, rms_norm, gelu, gelu_tanh, silu, add, multiply,
      cross_entropy]
