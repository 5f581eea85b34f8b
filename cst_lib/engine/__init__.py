"""The replicated network and the one trainer. Internal, except for `Training`."""
