"""The tables that the benchmarks and the reproductions read: their sources, preparation and location."""
