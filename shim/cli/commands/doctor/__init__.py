from shim.cli.commands.doctor.view import run as run
