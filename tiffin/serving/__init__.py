"""Ranking and recommending for live requests."""
