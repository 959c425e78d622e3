"""Speed and quality benchmarks. Run `python -m benchmarks [SUITE ...]` in the repository root."""
