"""A fitted model as data: how it scores, decides and is explained. It needs nothing from the search."""
