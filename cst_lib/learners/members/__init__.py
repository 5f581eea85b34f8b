"""The members of `SuperLearner`: cheap models of the log-odds of a yes-or-no outcome, or of a mean amount.

A member is a path. Given the training cells, it yields ever more flexible models, and the stack follows
it for as long as the out-of-fold loss falls.
"""
