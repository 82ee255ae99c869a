"""A snapshot: all of one node's inputs at one moment, how it is collected, and its files."""
