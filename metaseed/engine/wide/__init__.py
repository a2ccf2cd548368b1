"""Wide rows in 8 bits a feature: an exact screen, and a search for many centres."""
