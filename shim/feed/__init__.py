"""What a shim sends to the extender, as protos/shim/api/state.proto defines it."""
