from shim.cli.commands.zones.view import run as run
