"""A game that is its rules: a plain class of the user's with the methods of OpenSpiel's `State`."""
