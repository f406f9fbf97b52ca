"""A schedule in words, tables and charts."""
