"""The rows and sentences that every view lays out."""
