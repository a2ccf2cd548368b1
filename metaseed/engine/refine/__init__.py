"""Seeding candidates, and improving them from any start."""
