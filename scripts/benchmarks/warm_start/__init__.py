"""The parts of build_warm_start.py: a pool of configurations, their fits, the value of a front, and the selection."""
