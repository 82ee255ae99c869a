from shim.cli.commands.fit.view import run as run
