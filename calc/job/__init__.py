"""A scenario, resolved into the job that the engine sees."""
