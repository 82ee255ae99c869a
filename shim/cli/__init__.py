"""Parses, calls the library, and prints."""
