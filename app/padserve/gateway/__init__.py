"""Batching in front of a model server: the scheduler, batches, and the upstream's clients."""
