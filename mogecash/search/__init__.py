"""The search of a grammar. Start at loop.py, which uses every other part; assembly.py builds those parts."""
