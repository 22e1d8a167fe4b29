"""Parts of the benchmarks that run on a real model, whose own mistakes are the failures."""
