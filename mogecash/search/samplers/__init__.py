"""The sources of trials. Each one implements `Sampler`."""
