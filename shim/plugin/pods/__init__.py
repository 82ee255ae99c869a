"""`pods`: what each pod holds, and what the shim does with it."""
