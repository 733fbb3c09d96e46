# Copy to .github/workflows/opgauge.yml, and put the repository that you take opgauge from in `uses`.
name: opgauge

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      - id: opgauge
        uses: OWNER/opgauge@main
        with:
          budget: 20m
      - if: always() && steps.opgauge.outputs.folder
        uses: actions/upload-artifact@v4
        with:
          name: opgauge
          path: ${{ steps.opgauge.outputs.folder }}
