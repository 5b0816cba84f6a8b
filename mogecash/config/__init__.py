"""The options of a run, declared once as one typed, frozen value."""
