"""What every result is made of: records, notes, and the verdict that they decide."""
