"""Calls whose tensors are on a GPU. Imported only once there is such a call."""
