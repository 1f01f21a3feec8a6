"""Calls through shared memory, by the protocol of docs/lane-protocol.md."""
