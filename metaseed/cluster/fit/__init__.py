"""From rows to a result: the budget, the plan, the search, and Lloyd's algorithm."""
