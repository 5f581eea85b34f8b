"""Problems whose counterfactual outcomes are known. Internal to the book."""
