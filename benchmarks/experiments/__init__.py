"""The recipes and studies that the docs report, and their plots."""
