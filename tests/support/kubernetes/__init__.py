"""A cluster on loopback: a real control plane, and stand-ins for its nodes and its DNS."""
