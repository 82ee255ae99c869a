"""A simulated node behind real sockets, for the demo, the tests and the benchmarks."""
