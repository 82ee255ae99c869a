"""What each of the programs is built with: flags, signals, logs and probes."""
