"""The "compiled" backend, which runs each stage as machine code for this processor."""
