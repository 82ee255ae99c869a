"""Files and API objects, to and from the model. No I/O."""
