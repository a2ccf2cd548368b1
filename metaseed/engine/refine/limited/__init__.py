"""Local search under size limits or fixed centres."""
