"""A preload script for a Dask worker, which then forks its task processes instead of spawning them.

The libraries are imported once here, where each spawned process would spend seconds on importing them again.
"""

from functools import partial
from importlib import import_module

from mogecash.parallel import worker


def dask_setup(dask_worker):
    for module_name in "blocking", "mogecash.evaluation.evaluator", "mogecash.parallel.host", "sklearn.tree":
        import_module(module_name)
    # Without a handler, the forked process reads the pickled one from its pipe, as a spawned process does.
    worker._spawn_process = partial(worker._fork_process, None)
