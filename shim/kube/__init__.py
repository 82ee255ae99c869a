"""The API server's client, and the parsers of its objects."""
