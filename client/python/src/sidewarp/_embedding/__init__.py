"""Embedding tables: loading them, and writing to them."""
