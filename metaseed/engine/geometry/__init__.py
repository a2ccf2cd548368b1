"""How a row's cost at a centre is measured, and which centre is best for some rows."""
