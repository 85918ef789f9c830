"""What the tests share: inputs, comparisons with PyTorch, and random programs."""
