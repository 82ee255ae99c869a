"""Workloads as people write them, and as the API server gives them back."""
