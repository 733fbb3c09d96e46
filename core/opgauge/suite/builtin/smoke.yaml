# Seventeen common ops in float32: a first look at a new device or release.
dtypes: [float32]
ops: [add, subtract, multiply, divide, minimum, maximum, pow, remainder, exp, sum, prod, relu, leaky_relu, prelu,
      add_relu, softmax, matmul]
