"""What callers, exporters and Prometheus see."""
