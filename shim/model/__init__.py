"""What is known of a node. Plain immutable values, and the questions that they can answer."""
