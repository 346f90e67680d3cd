"""DeepSWE tasks."""
