"""The reduction: Algorithm 1, plans and their bounds, and Algorithm 3 on its fast path."""
