"""What every layer may use. Standard library only, so that the checkpoint reader stays small."""
