"""The stages of `fit`, in the order in which `jobs/fit.py` calls them."""
