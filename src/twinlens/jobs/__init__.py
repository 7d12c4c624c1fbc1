"""One module per verb: the only code that joins the other packages."""
