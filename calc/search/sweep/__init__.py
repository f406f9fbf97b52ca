"""`calc.sweep`: one job over the values of a field or two."""
