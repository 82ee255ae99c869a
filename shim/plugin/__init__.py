"""`kubectl podresources`: explains a node from the state that its shim decides by."""
