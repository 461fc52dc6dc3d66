"""Figures of results, and pages that show them."""
