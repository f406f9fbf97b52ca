"""One generator of candidates, under the advisor, the fix, the deployments, the sweep and the fleet.

`space` says what may change, `candidate` judges one scenario, and `climbing` looks for the best within a space.
"""
