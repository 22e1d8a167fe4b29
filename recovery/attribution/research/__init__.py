"""Published attribution methods, one to a file. `attribution.dispatch` lists them."""
