"""The end-to-end check of claims. docs/claims.md describes the method and how to add a claim."""
