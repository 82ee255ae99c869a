"""A node's inputs, read from the node or from files, and their format."""
