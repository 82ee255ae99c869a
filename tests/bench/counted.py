"""The real command, which on SIGUSR1 also prints how many tasks it has."""

import asyncio
import signal

from shim.cli.main import main

signal.signal(signal.SIGUSR1, lambda *_: print(len(asyncio.all_tasks()), flush=True))
raise SystemExit(main())
