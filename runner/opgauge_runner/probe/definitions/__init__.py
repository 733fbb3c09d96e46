"""Definitions in FlashInfer's trace format, as a baseline, its examples and a kernel."""
