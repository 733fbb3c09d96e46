"""An imaginary accelerator. `toychip.device` plugs it into torch, and `toychip.backend` into opgauge."""
