"""One file for each method. Import the learners from `cst_lib`."""
