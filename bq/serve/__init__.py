"""The HTTP service and its batching, without Ray."""
