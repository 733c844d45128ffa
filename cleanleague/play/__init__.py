"""Seats players in games and keeps the games running, in this process, in workers or on Ray."""
