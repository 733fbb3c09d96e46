"""One module for each noun. A command imports what it needs itself, so that `--help` is instant."""
