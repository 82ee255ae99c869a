from shim.cli.commands.pods.view import run as run
