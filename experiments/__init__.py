"""The commands, which `cli` lists, with their configs, sweeps and benchmarks."""
