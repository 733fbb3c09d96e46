framework: toychip
device: toychip
dtypes: [float32]
ops: [add, multiply, exp, relu, sin]
latency: {shapes: [[200, 256]]}
