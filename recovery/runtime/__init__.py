"""Watches and steers a running attempt: its steps, calls, effects and checks."""
