"""Selection and variation. Knows nothing of machine learning."""
