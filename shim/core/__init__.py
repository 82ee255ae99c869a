"""The corrections and diagnoses, as pure functions: no I/O, no clock."""
