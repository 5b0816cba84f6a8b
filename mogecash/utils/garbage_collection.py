"""The garbage collector's threshold in the processes that mogecash owns: commands and spawned workers."""

# The libraries make a million lasting objects. The default threshold scans them repeatedly while they load.
GC_THRESHOLD = 100_000
