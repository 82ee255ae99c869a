"""One module for each command. All wiring happens here."""
