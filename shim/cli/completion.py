"""kubectl runs `kubectl_complete-podresources WORD...` to complete the last word."""

import shlex
import sys
from itertools import count

from argcomplete.completers import ChoicesCompleter
from argcomplete.finders import CompletionFinder

from shim.cli import process
from shim.cli.main import build_parser


def main() -> None:
    process.prepare()
    *before, last = sys.argv[1:] or [""]
    start = f"{shlex.join(before)} " if before else ""
    # With no completions kubectl offers file names.
    finder = CompletionFinder(
        build_parser(before), default_completer=ChoicesCompleter([]), always_complete_options=False
    )
    for number in count():
        line = finder.rl_complete(start + last, number)
        if not line:
            break
        print(line.removeprefix(start).strip())
