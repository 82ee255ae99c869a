"""The real command, which on SIGUSR1 prints its number of tasks."""

import asyncio
import json
import signal

from shim.cli.main import main

signal.signal(
    signal.SIGUSR1, lambda *_: print(json.dumps({"tasks": len(asyncio.all_tasks())}), flush=True)
)
raise SystemExit(main())
