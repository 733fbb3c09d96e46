from scipy.special import expit


def swiglu(gate, value):
    return gate * expit(gate) * value
