"""One module or folder for each command: its arguments, its run and its views."""
