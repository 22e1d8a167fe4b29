"""Seeded workflows of simulated agents with planted faults, and the arms that repair them."""
