"""The papers' recipes, and the files that change them. `twinlens.recipes` is the verb."""
