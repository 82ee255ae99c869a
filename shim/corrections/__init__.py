"""What the shim does to a reply. `decision.decide` runs the corrections, one in each file."""
