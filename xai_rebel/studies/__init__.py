"""What recurs among networks trained on one subject, and how it stands against surrogates."""
