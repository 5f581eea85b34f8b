"""What the chapters use to load, tabulate and quote results. Internal to the book."""
