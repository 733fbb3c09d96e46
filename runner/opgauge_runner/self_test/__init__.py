"""`opgauge doctor --self-test`: plants faults on a device, and shows that a comparison finds them."""
