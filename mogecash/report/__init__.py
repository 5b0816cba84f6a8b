"""Terminal output, HTML pages and plots."""
