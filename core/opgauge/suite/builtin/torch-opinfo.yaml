# PyTorch's own database of about 700 ops, against float64 on the CPU.
# Its cases come from the installed torch, not from the catalogue.
ops: []
