"""The process that traces models, so that its callers never import torch."""
