"""Explaining a folder of networks, on all cores or on a cluster."""
