"""The checks of `doctor`. One that lacks an input raises MissingInputError: it never passes."""
