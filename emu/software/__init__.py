"""What libraries and transports cost. docs/timing.md says how a call pays it."""
