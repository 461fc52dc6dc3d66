"""Small networks trained with xai_rebel; each has a card with its recipe."""
