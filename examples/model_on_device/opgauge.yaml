framework: torch
device: toychip
options: {plugin: chip}
checks: [accuracy]
models:
  network: network:load
