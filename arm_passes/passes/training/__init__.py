"""Passes that run in ``prepare_qat_pt2e`` only.

Arm's passes and annotators need constant weights and no batch norm. So a model is annotated in the form in
which it will ship, and what only training needs is set aside as recipes. ``lowering/pipeline/training.py``
puts those back once the observers are in place.
"""
