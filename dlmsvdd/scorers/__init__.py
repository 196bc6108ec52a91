"""Ways to score an image. Each file has one scorer's fit and its score.

A score runs on arrays and on tensors, and an export traces it. A fit is given tensors and a solver, so nothing here
imports torch.
"""
