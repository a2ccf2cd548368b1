"""Assigning rows to clusters of limited size."""
