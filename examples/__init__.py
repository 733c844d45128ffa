"""Short programs that use the scripts. Run one from the checkout, as in `python -m examples.tune`."""
