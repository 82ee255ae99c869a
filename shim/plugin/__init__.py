"""`kubectl podresources`: explains a node from the state that its shim decides by.

Every command reads a snapshot: from a shim, from files, or from the node that it runs on. It then
calls the server's own `decide`, so its answers agree with the sockets. Any input may be absent, and
an answer is certain only if nothing that decides it is.

Read in this order:

1. inspection.py: a snapshot with its decision, which is all that a command knows of a node.
2. where.py and nodes/: how the flags lead to one such node, or to a fleet.
3. Any of zones/, pods/, doctor/ and fit/. Each has its flags in command.py and draws in its views.
   The rest of its folder is the analysis.
"""
