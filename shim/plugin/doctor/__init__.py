"""`doctor`: what is wrong with a node. Each check is a function in checks/."""
