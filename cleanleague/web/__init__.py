"""What play.py needs around its loop: the players on offer, what a page may show, and the server."""
