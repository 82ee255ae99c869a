"""From this node, a stored snapshot or the nodes of a cluster to an Inspection."""
